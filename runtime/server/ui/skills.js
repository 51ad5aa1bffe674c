// The pages of skills: their contracts, their versions, and what changed between two versions.

/** With more pairs of lines than this, two texts are shown whole and not aligned. */
const MAX_DIFF_PAIRS = 4e6;

/**
 * The parts of a skill that are compared line by line.
 * @type {(keyof Skill)[]}
 */
const DIFFED_PARTS = ["instructions", "prompt", "input_schema", "output_schema"];

/**
 * Lists the project's skills.
 * @type {Page}
 */
async function skillsPage({ main, signal }) {
  /** @type {Skill[]} */
  const skills = await getJson("/api/skills", signal);

  const list =
    skills.length > 0
      ? table(["Skill", "Description", "Risk", "Latest", "Stable"], skills.map(skillRow))
      : emptyState("No skills", code("stipule skills new ID"), " creates a starter skill.");
  fill(main, pageHeading("Skills", "Versioned contracts."), list);
}

/**
 * Returns the cells of a skill's row in the list.
 * @type {(skill: Skill) => Child[]}
 */
function skillRow({ id, version, description, risk, published }) {
  const stableReleases = published.filter((release) => release.stable);
  const stableVersions = stableReleases.map((release) => release.version).join(", ");
  return [
    h("a", { href: url`#/skills/${id}`, class: "mono" }, id),
    h("span", { class: "muted" }, description),
    badge(risk),
    version,
    stableVersions || h("span", { class: "muted" }, "unpublished"),
  ];
}

/**
 * Shows the version of a skill that the address names, or else the latest.
 * @type {Page}
 */
async function skillPage({ main, id, query, signal }) {
  const [skill, latest] = await Promise.all([
    fetchSkill(id, query.get("version"), signal),
    fetchSkill(id, null, signal),
  ]);
  const changes = await changesCard(id, skill, signal);

  const left = h("div", {}, contractCard(skill), instructionsCard(skill));
  const right = h("div", {}, versionsCard(id, skill, latest), changes);
  fill(
    main,
    pageHeading(`${skill.id}@${skill.version}`, skill.description),
    h("div", { class: "columns" }, left, right),
  );
}

/**
 * Fetches a version of a skill, or the latest if `version` is null.
 * @type {(id: string, version: string | null, signal: AbortSignal) => Promise<Skill>}
 */
function fetchSkill(id, version, signal) {
  const path = version ? url`/api/skills/${id}@${version}` : url`/api/skills/${id}`;
  return getJson(path, signal);
}

/**
 * Returns whether two versions have the same number and the same content.
 * @type {(first: Version, second: Version) => boolean}
 */
function isSameVersion(first, second) {
  return first.digest === second.digest && first.version === second.version;
}

/**
 * Returns whether a skill is published exactly as it is, and so is not a working copy.
 * @type {(skill: Skill) => boolean}
 */
function isPublished(skill) {
  return skill.published.some((release) => isSameVersion(release, skill));
}

/**
 * Shows what a skill may do, and its schemas.
 * @type {(skill: Skill) => HTMLElement}
 */
function contractCard(skill) {
  const capabilities = skill.required_capabilities.map((name) =>
    h("div", {}, code(name), skill.requires_approval.includes(name) && " with approval"),
  );
  return card(
    "Contract",
    definitionList([
      ["Risk", badge(skill.risk)],
      ["Owner", skill.owner],
      ["Capabilities", capabilities.length > 0 && capabilities],
      ["Folder", skill.path && code(skill.path)],
      ["Digest", code(shortDigest(skill.digest))],
    ]),
    h("h3", {}, "Input"),
    schemaView(skill.input_schema, "Input"),
    h("h3", {}, "Output"),
    schemaView(skill.output_schema, "Output"),
  );
}

/**
 * Shows a skill's instructions, and its prompt if it has one.
 * @type {(skill: Skill) => HTMLElement}
 */
function instructionsCard({ instructions, prompt }) {
  const promptSection = prompt && [h("h3", {}, "Prompt"), textBlock(prompt)];
  return card("Instructions", textBlock(instructions), promptSection);
}

/**
 * Lists a skill's versions, newest first, starting with the working copy if there is one.
 * @type {(id: string, skill: Skill, latest: Skill) => HTMLElement}
 */
function versionsCard(id, skill, latest) {
  /** @type {Child[][]} */
  const rows = [];
  if (!isPublished(latest)) {
    const link = h("a", { href: url`#/skills/${id}`, class: "mono" }, latest.version);
    rows.push([link, badge("working_copy"), "not published"]);
  }
  for (const { version, stable, published_at, published_by } of skill.published.toReversed()) {
    const link = h("a", { href: url`#/skills/${id}?version=${version}`, class: "mono" }, version);
    rows.push([link, stable && badge("stable"), [timestamp(published_at), ` by ${published_by}`]]);
  }
  return card("Versions", table(["Version", "State", "Published"], rows));
}

/**
 * Compares a skill with another of its versions, or returns null if it has no other.
 * @type {(id: string, skill: Skill, signal: AbortSignal) => Promise<HTMLElement | null>}
 */
async function changesCard(id, skill, signal) {
  const releases = skill.published.toReversed();
  const others = releases.filter((release) => !isSameVersion(release, skill));
  if (others.length === 0) return null;

  // A working copy has the index -1, and so is compared with the newest release.
  const ownIndex = releases.findIndex((release) => isSameVersion(release, skill));
  const previous = releases[ownIndex + 1] ?? others[0];

  const options = others.map((release) => ({ value: release.version }));
  const picker = dropdown(options, previous.version, { onchange: compare });
  const changes = h("div");

  /** Shows the changes since the version that is picked. */
  async function compare() {
    let path = url`/api/skills/${id}/diff?old=${picker.value}`;
    if (isPublished(skill)) {
      path += url`&new=${skill.version}`;
    }
    const [diff, oldSkill] = await Promise.all([
      getJson(path, signal),
      fetchSkill(id, picker.value, signal),
    ]);
    fill(changes, diffView(diff, oldSkill, skill));
  }

  await compare();
  return card("Changes", labelled(`To ${skill.version}, from`, picker), changes);
}

/**
 * Shows a schema's properties as a table, and the whole schema on request.
 * @type {(root: Schema, title: string) => Child}
 */
function schemaView(root, title) {
  const { properties = {}, required = [] } = resolveReference(root, root);
  const rows = Object.entries(properties).map(([name, unresolved]) => {
    const property = resolveReference(unresolved, root);
    const optionalMark = !required.includes(name) && h("small", { class: "muted" }, " optional");
    return [
      [code(name), optionalMark],
      describeType(property),
      h("span", { class: "muted" }, property.description),
    ];
  });
  return [
    rows.length > 0 && table(["Property", "Type", "Meaning"], rows),
    collapsible(`${title} schema`, jsonBlock(root)),
  ];
}

/**
 * Lists the values of an enumeration, or else the types of a schema.
 * @type {(schema: Schema) => string}
 */
function describeType(schema) {
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (!schema.type) return "any";
  return typesOf(schema).join(" | ");
}

/**
 * Shows the version bump that a change takes, what it breaks, and the lines that differ.
 * @type {(diff: Diff, oldSkill: Skill, newSkill: Skill) => Child}
 */
function diffView({ required_bump, changes, broken_workflows }, oldSkill, newSkill) {
  const summary =
    required_bump === "none"
      ? "Only the version number has changed."
      : `This change needs a new ${required_bump} version.`;
  const view = [h("p", {}, summary)];

  if (broken_workflows.length > 0) {
    view.push(h("p", { class: "notice failed" }, `It would break ${broken_workflows.join(", ")}.`));
  }

  /** @type {HTMLElement[]} */
  const textDiffs = [];
  for (const part of DIFFED_PARTS) {
    const before = toDiffText(oldSkill[part]);
    const after = toDiffText(newSkill[part]);
    if (before === after) continue;

    const lines = diffLines(before.trimEnd().split("\n"), after.trimEnd().split("\n"));
    textDiffs.push(h("h3", {}, humanize(part)), h("pre", { class: "diff", tabindex: 0 }, lines));
  }

  return [view, changes.map(changeView), textDiffs];
}

/**
 * Shows one change to a contract, with a counterexample if there is one.
 * @type {(change: Change) => HTMLElement}
 */
function changeView(change) {
  return h(
    "div",
    { class: "call" },
    badge(change.bump),
    " ",
    withInlineCode(change.message),
    "counterexample" in change && jsonBlock(change.counterexample),
  );
}

/**
 * Returns text as it is, a schema as JSON, and a missing part as "".
 * @type {(part: unknown) => string}
 */
function toDiffText(part) {
  if (typeof part === "string") return part;
  return JSON.stringify(part, null, 2) ?? "";
}

/**
 * Marks each line as kept, removed or added, by the longest common subsequence.
 * @type {(before: string[], after: string[]) => HTMLElement[]}
 */
function diffLines(before, after) {
  const isSmall = before.length * after.length <= MAX_DIFF_PAIRS;
  const common = isSmall ? commonSubsequenceLengths(before, after) : null;

  /**
   * Returns whether to remove `before[i]`, as opposed to adding `after[j]`.
   * @type {(i: number, j: number) => boolean}
   */
  function shouldRemove(i, j) {
    if (i === before.length) return false;
    if (j === after.length || !common) return true;
    return common[i + 1][j] >= common[i][j + 1];
  }

  const lines = [];
  let i = 0;
  let j = 0;
  while (i < before.length || j < after.length) {
    if (before[i] === after[j]) {
      lines.push(h("span", {}, `  ${escapeInvisible(before[i])}`));
      i += 1;
      j += 1;
    } else if (shouldRemove(i, j)) {
      lines.push(h("del", {}, `- ${escapeInvisible(before[i])}`));
      i += 1;
    } else {
      lines.push(h("ins", {}, `+ ${escapeInvisible(after[j])}`));
      j += 1;
    }
  }
  return lines;
}

/**
 * Returns a table whose cell `[i][j]` is the length of the longest common subsequence of `before`
 * from line `i` and `after` from line `j`.
 * @type {(before: string[], after: string[]) => Uint32Array[]}
 */
function commonSubsequenceLengths(before, after) {
  const newRow = () => new Uint32Array(after.length + 1);
  const lengths = Array.from({ length: before.length + 1 }, newRow);

  for (let i = before.length - 1; i >= 0; i -= 1) {
    for (let j = after.length - 1; j >= 0; j -= 1) {
      if (before[i] === after[j]) {
        lengths[i][j] = lengths[i + 1][j + 1] + 1;
      } else {
        lengths[i][j] = Math.max(lengths[i + 1][j], lengths[i][j + 1]);
      }
    }
  }
  return lengths;
}
