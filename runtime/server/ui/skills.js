// Skills: their contracts, their versions, and what changed between two.

/** Past this many pairs of lines, two texts are shown whole. */
const LARGEST_DIFF = 4e6;

/** @type {Page} */
async function skillsPage({ main, signal }) {
  /** @type {Skill[]} */
  const skills = await load("/api/skills", signal);
  const rows = skills.map(({ id, version, description, risk, published }) => [
    h("a", { href: at`#/skills/${id}`, class: "mono" }, id),
    h("span", { class: "muted" }, description),
    badge(risk),
    version,
    published
      .filter((it) => it.stable)
      .map((it) => it.version)
      .join(", ") || h("span", { class: "muted" }, "unpublished"),
  ]);
  const none = empty("No skills", code("stipule skills new ID"), " writes one to start from.");
  fill(
    main,
    heading("Skills", "Versioned contracts."),
    rows.length > 0 ? table(["Skill", "Description", "Risk", "Latest", "Stable"], rows) : none,
  );
}

/** @type {Page} */
async function skillPage({ main, id, query, signal }) {
  /** @type {(version: string | null) => Promise<Skill>} */
  const loadVersion = (version) =>
    load(version ? at`/api/skills/${id}@${version}` : at`/api/skills/${id}`, signal);
  const [skill, latest] = await Promise.all([loadVersion(query.get("version")), loadVersion(null)]);
  const isPublished = (/** @type {Skill} */ it) =>
    it.published.some(({ digest, version }) => digest === it.digest && version === it.version);
  const releases = skill.published.toReversed();
  const link = (/** @type {string} */ version, /** @type {string} */ href) =>
    h("a", { href, class: "mono" }, version);
  /** @type {Child[][]} */
  const rows = releases.map((it) => [
    link(it.version, at`#/skills/${id}?version=${it.version}`),
    it.stable && badge("stable"),
    [moment(it.published_at), ` by ${it.published_by}`],
  ]);
  if (!isPublished(latest))
    rows.unshift([
      link(latest.version, at`#/skills/${id}`),
      badge("working_copy"),
      "not published",
    ]);

  const others = releases.filter(
    (it) => it.digest !== skill.digest || it.version !== skill.version,
  );
  const earlier = releases[releases.findIndex((it) => !others.includes(it)) + 1] ?? others[0];
  const changes = h("div");
  const compare = async () => {
    const sides = at`old=${picker.value}` + (isPublished(skill) ? at`&new=${skill.version}` : "");
    const [diff, old] = await Promise.all([
      load(at`/api/skills/${id}/diff?` + sides, signal),
      loadVersion(picker.value),
    ]);
    fill(changes, diffView(diff, old, skill));
  };
  const picker = choice(
    others.map((it) => [it.version]),
    earlier?.version ?? "",
    { onchange: compare },
  );
  if (others.length > 0) await compare();

  const capabilities = skill.required_capabilities.map((name) =>
    h("div", {}, code(name), skill.requires_approval.includes(name) && " with approval"),
  );
  const contract = card(
    "Contract",
    facts([
      ["Risk", badge(skill.risk)],
      ["Owner", skill.owner],
      ["Capabilities", capabilities.length > 0 && capabilities],
      ["Folder", skill.path && code(skill.path)],
      ["Digest", code(skill.digest.slice(0, 12))],
    ]),
    h("h3", {}, "Input"),
    schemaView(skill.input_schema, "Input"),
    h("h3", {}, "Output"),
    schemaView(skill.output_schema, "Output"),
  );
  const instructions = card(
    "Instructions",
    block(skill.instructions),
    skill.prompt && [h("h3", {}, "Prompt"), block(skill.prompt)],
  );
  const versions = card("Versions", table(["Version", "State", "Published"], rows));
  const diffs =
    others.length > 0 && card("Changes", labelled(`To ${skill.version}, from`, picker), changes);
  const sides = [h("div", {}, contract, instructions), h("div", {}, versions, diffs)];
  fill(
    main,
    heading(`${skill.id}@${skill.version}`, skill.description),
    h("div", { class: "columns" }, sides),
  );
}

/** @type {(root: Schema, role: string) => Child} */
function schemaView(root, role) {
  const { properties = {}, required = [] } = dereferenced(root, root);
  const rows = Object.entries(properties).map(([name, written]) => {
    const { type, description, enum: options } = dereferenced(written, root);
    const kind =
      options?.map((it) => JSON.stringify(it)).join(" | ") ?? [type ?? "any"].flat().join(" | ");
    return [
      [code(name), !required.includes(name) && h("small", { class: "muted" }, " optional")],
      kind,
      h("span", { class: "muted" }, description),
    ];
  });
  return [
    rows.length > 0 && table(["Property", "Type", "Meaning"], rows),
    folded(`${role} schema`, jsonBlock(root)),
  ];
}

/** @type {(diff: Diff, old: Skill, now: Skill) => Child} */
function diffView({ required_bump, changes, broken_workflows }, old, now) {
  const change = (/** @type {Diff["changes"][number]} */ it) =>
    h(
      "div",
      { class: "call" },
      badge(it.bump),
      " ",
      withCode(it.message),
      "counterexample" in it && jsonBlock(it.counterexample),
    );
  /** @type {(keyof Skill)[]} */
  const parts = ["instructions", "prompt", "input_schema", "output_schema"];
  const textOf = (/** @type {unknown} */ it) =>
    typeof it === "string" ? it : (JSON.stringify(it, null, 2) ?? "");
  const texts = parts
    .map((part) => ({ part, before: textOf(old[part]), after: textOf(now[part]) }))
    .filter((it) => it.before !== it.after);
  return [
    h(
      "p",
      {},
      required_bump === "none"
        ? "Nothing has changed but the number."
        : `This takes a ${required_bump} version.`,
    ),
    broken_workflows.length > 0 &&
      h("p", { class: "notice failed" }, `It would break ${broken_workflows.join(", ")}.`),
    changes.map(change),
    texts.flatMap(({ part, before, after }) => [
      h("h3", {}, words(part)),
      h(
        "pre",
        { class: "diff", tabindex: 0 },
        diffLines(before.trimEnd().split("\n"), after.trimEnd().split("\n")),
      ),
    ]),
  ];
}

/** By the longest common subsequence. @type {(before: string[], after: string[]) => HTMLElement[]} */
function diffLines(before, after) {
  const isSmall = before.length * after.length <= LARGEST_DIFF;
  const common = Array.from(
    { length: isSmall ? before.length + 1 : 0 },
    () => new Uint32Array(after.length + 1),
  );
  for (let i = common.length - 2; i >= 0; i -= 1) {
    for (let j = after.length - 1; j >= 0; j -= 1) {
      common[i][j] =
        before[i] === after[j]
          ? common[i + 1][j + 1] + 1
          : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const lines = [];
  for (let [i, j] = [0, 0]; i < before.length || j < after.length;) {
    const isGone =
      i < before.length && (!isSmall || j === after.length || common[i + 1][j] >= common[i][j + 1]);
    if (before[i] === after[j]) {
      lines.push(h("span", {}, `  ${visible(before[i])}`));
      [i, j] = [i + 1, j + 1];
    } else if (isGone) lines.push(h("del", {}, `- ${visible(before[i++])}`));
    else lines.push(h("ins", {}, `+ ${visible(after[j++])}`));
  }
  return lines;
}
