// A workflow's steps as a graph, in columns by stage.

const NODE = { width: 208, height: 76, across: 248, down: 96 };
const MOST_NODES = 600;

/**
 * Without a run, it is only a picture of the plan.
 * @param {StepOutline[]} all
 * @param {{run: Run, spans: Span[], selected: string, select: (step: string) => void}} [live]
 */
function graphView(all, live) {
  const steps = all.slice(0, MOST_NODES);
  const places = layOut(steps);
  const [width, height] = [
    Math.max(0, ...[...places.values()].map(({ x }) => x)) + NODE.width,
    Math.max(0, ...[...places.values()].map(({ y }) => y)) + NODE.height,
  ];
  const needs = directNeeds(steps);
  const edges = steps.flatMap(({ name }) =>
    (needs.get(name) ?? []).map((need) => {
      const isTaken = live?.run.steps[need]?.status === "succeeded";
      return svg("path", {
        d: curve(places.get(need), places.get(name), places.get(`${need} ${name}`)),
        class: isTaken && "taken",
      });
    }),
  );
  const spans = Map.groupBy(
    live?.spans.filter(({ kind }) => kind === "step") ?? [],
    ({ step }) => step.split(/[/[#]/)[0],
  );
  const boxes = steps.map((step) => {
    const { x, y } = places.get(step.name) ?? { x: 0, y: 0 };
    const style = `left: ${x}px; top: ${y}px; width: ${NODE.width}px; height: ${NODE.height}px`;
    const own = spans.get(step.name) ?? [];
    const content = [h("strong", {}, step.name), h("span", { class: "muted" }, doing(step, own))];
    if (!live)
      return h(
        "div",
        { class: "node", style },
        content,
        h("small", { class: "muted" }, traits(step)),
      );
    const { status } = live.run.steps[step.name];
    const pressed = String(live.selected.split(/[/[#]/)[0] === step.name);
    const attributes = {
      type: "button",
      class: `node ${status}`,
      style,
      "aria-pressed": pressed,
      "data-key": step.name,
    };
    return h(
      "button",
      { ...attributes, onclick: () => live.select(step.name) },
      content,
      progress(step.name, live.run, own),
    );
  });
  const canvas = h(
    "div",
    { style: `width: ${width}px; height: ${height}px` },
    svg("svg", { width, height, "aria-hidden": "true" }, edges),
    boxes,
  );
  const more =
    all.length > steps.length &&
    h("p", { class: "muted" }, `The first ${MOST_NODES} of ${counted(all.length, "step")}.`);
  return h("div", { class: "graph", role: "group", "aria-label": "Steps" }, canvas, more);
}

/** @type {(step: StepOutline, spans: Span[]) => string} */
function doing({ kind, skills, grants, workflow }, spans) {
  const skill = spans.findLast((span) => span.skill)?.skill ?? skills[0];
  if (kind === "skill" && skill) return `${skill.id}@${skill.version}`;
  if (kind === "call" && grants[0]) return grants[0].capability;
  return workflow ? `workflow ${workflow.workflow}` : words(kind);
}

/** @param {StepOutline} step */
function traits({ when, for_each, until, grants }) {
  const asks = grants.some((grant) => grant.always_needs_approval) && "with approval";
  return (
    [when && `if ${when}`, for_each && `for each of ${for_each}`, until && `until ${until}`, asks]
      .filter(Boolean)
      .join(", ") || "\u00a0"
  );
}

/** @type {(name: string, run: Run, spans: Span[]) => HTMLElement} */
function progress(name, run, spans) {
  const { status } = run.steps[name];
  const attempts = spans.filter(({ step }) => step === name);
  const isTimed = attempts.length > 0 && !["skipped", "interrupted"].includes(status);
  const time =
    isTimed &&
    elapsed({ started_at: attempts[0].started_at, ended_at: attempts.at(-1)?.ended_at ?? null });
  const usage =
    Object.hasOwn(run.usage_by_step, name) && h("span", {}, cost(run.usage_by_step[name]));
  return h("small", {}, h("span", { class: "state" }, status), " ", time, " ", usage);
}

/** Leaves out an edge that a longer path already implies. @param {StepOutline[]} steps */
function directNeeds(steps) {
  /** @type {Map<string, Set<string>>} */
  const ancestors = new Map();
  /** @type {Map<string, string[]>} */
  const direct = new Map();
  for (const { name, needs } of steps) {
    const implied = new Set(needs.flatMap((need) => [...(ancestors.get(need) ?? [])]));
    direct.set(
      name,
      needs.filter((need) => !implied.has(need)),
    );
    ancestors.set(name, new Set([...implied, ...needs]));
  }
  return direct;
}

/**
 * Each step gets the first free row at or below the highest that it needs. An edge that skips
 * stages keeps a row free, under the key `NEED STEP`, so that it passes behind no other step.
 * @param {StepOutline[]} steps
 */
function layOut(steps) {
  /** @type {Map<string, {x: number, y: number}>} */
  const places = new Map();
  const [needs, taken] = [directNeeds(steps), new Set()];
  const take = (/** @type {number[]} */ columns, /** @type {number} */ y) => {
    while (columns.some((x) => taken.has(`${x} ${y}`))) y += NODE.down;
    columns.forEach((x) => taken.add(`${x} ${y}`));
    return y;
  };
  for (const { name, stage } of steps) {
    const x = (stage - 1) * NODE.across;
    const rows = (needs.get(name) ?? []).map((need) => {
      const from = places.get(need) ?? { x, y: 0 };
      const between = Array.from(
        { length: (x - from.x) / NODE.across - 1 },
        (_, index) => from.x + (index + 1) * NODE.across,
      );
      if (between.length > 0)
        places.set(`${need} ${name}`, { x: between[0], y: take(between, from.y) });
      return from.y;
    });
    places.set(name, { x, y: take([x], rows.length > 0 ? Math.min(...rows) : 0) });
  }
  return places;
}

/** @type {(...places: ({x: number, y: number} | undefined)[]) => string} */
function curve(from, to, lane) {
  if (!from || !to) return "";
  const [gap, middle] = [NODE.across - NODE.width, NODE.height / 2];
  const bend = (/** @type {number} */ start, /** @type {number} */ end) =>
    `c ${gap / 2} 0 ${gap / 2} ${end - start} ${gap} ${end - start}`;
  const way = lane
    ? `${bend(from.y, lane.y)} H ${to.x - gap} ${bend(lane.y, to.y)}`
    : bend(from.y, to.y);
  return `M ${from.x + NODE.width} ${from.y + middle} ${way} m -6 -4 l 6 4 l -6 4`;
}
