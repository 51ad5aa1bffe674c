// A workflow's steps as a graph, with a column for each stage.

const NODE_WIDTH = 208;
const NODE_HEIGHT = 76;
const COLUMN_WIDTH = 248;
const ROW_HEIGHT = 96;
const MAX_NODES = 600;

/** @typedef {{x: number, y: number}} Point */

/**
 * An arrow from a step to one that needs it.
 * @typedef {object} Edge
 * @property {string} source The name of the step that is needed.
 * @property {Point | undefined} from
 * @property {Point} to
 * @property {number | undefined} laneY The row that the edge follows while it skips stages.
 */

/**
 * The run that a graph shows.
 * @typedef {object} LiveRun
 * @property {Run} run
 * @property {Span[]} spans
 * @property {string} selected The path of the selected step, or "".
 * @property {(step: string) => void} select
 */

/**
 * Draws the steps. Without a run, the graph is only a picture of the plan.
 * @type {(allSteps: StepOutline[], live?: LiveRun) => HTMLElement}
 */
function graphView(allSteps, live) {
  const steps = allSteps.slice(0, MAX_NODES);
  const { positions, edges, width, height } = layOutGraph(steps);

  const arrows = edges.map((edge) => {
    const isTaken = live?.run.steps[edge.source]?.status === "succeeded";
    return svg("path", { d: edgePath(edge), class: isTaken && "taken" });
  });

  const stepSpans = live?.spans.filter((span) => span.kind === "step") ?? [];
  const spansByStep = Map.groupBy(stepSpans, (span) => topLevelStep(span.step));
  const nodes = steps.map((step) => {
    const { x, y } = positions.get(step.name) ?? { x: 0, y: 0 };
    const style = `left: ${x}px; top: ${y}px; width: ${NODE_WIDTH}px; height: ${NODE_HEIGHT}px`;
    if (!live) return planNode(step, style);
    return liveNode(step, style, live, spansByStep.get(step.name) ?? []);
  });

  const canvas = h(
    "div",
    { style: `width: ${width}px; height: ${height}px` },
    svg("svg", { width, height, "aria-hidden": "true" }, arrows),
    nodes,
  );
  const graph = h("div", { class: "graph", role: "group", "aria-label": "Steps" }, canvas);
  if (allSteps.length > steps.length) {
    const note = `The first ${MAX_NODES} of ${pluralize(allSteps.length, "step")}.`;
    graph.append(h("p", { class: "muted" }, note));
  }
  return graph;
}

/**
 * Returns the name of the top-level step that a path such as `each[2]/inner` belongs to.
 * @type {(path: string) => string}
 */
function topLevelStep(path) {
  return path.split(/[/[#]/)[0];
}

/**
 * Builds the box of a step in a plan.
 * @type {(step: StepOutline, style: string) => HTMLElement}
 */
function planNode(step, style) {
  // The no-break space keeps the line's height when the step has no conditions.
  const conditions = describeConditions(step) || "\u00a0";
  return h(
    "div",
    { class: "node", style },
    h("strong", {}, step.name),
    h("span", { class: "muted" }, describeStep(step, [])),
    h("small", { class: "muted" }, conditions),
  );
}

/**
 * Builds the box of a step in a run, which is a button that selects the step.
 * @type {(step: StepOutline, style: string, live: LiveRun, spans: Span[]) => HTMLElement}
 */
function liveNode(step, style, live, spans) {
  const { status } = live.run.steps[step.name];
  const isSelected = topLevelStep(live.selected) === step.name;
  return h(
    "button",
    {
      type: "button",
      class: `node ${status}`,
      style,
      "aria-pressed": String(isSelected),
      "data-key": step.name,
      onclick: () => live.select(step.name),
    },
    h("strong", {}, step.name),
    h("span", { class: "muted" }, describeStep(step, spans)),
    progressView(step.name, live.run, spans),
  );
}

/**
 * Says what a step runs. For a skill, that is the version that the run used, once it is known.
 * @type {(step: StepOutline, spans: Span[]) => string}
 */
function describeStep({ kind, skills, grants, workflow, asserts, event, sleep }, spans) {
  const skill = spans.findLast((span) => span.skill)?.skill ?? skills[0];
  if (kind === "skill" && skill) return `${skill.id}@${skill.version}`;
  if (kind === "call" && grants[0]) return grants[0].capability;
  if (asserts) return `assert ${asserts}`;
  if (event) return `wait for ${event}`;
  if (sleep) return `sleep ${sleep}`;
  if (workflow) return `workflow ${workflow.workflow}`;
  return humanize(kind);
}

/**
 * Says when a step runs, how it repeats, and whether it needs approval.
 * @type {(step: StepOutline) => string}
 */
function describeConditions({ when, for_each, until, grants }) {
  const parts = [];
  if (when) parts.push(`if ${when}`);
  if (for_each) parts.push(`for each of ${for_each}`);
  if (until) parts.push(`until ${until}`);
  if (grants.some((grant) => grant.always_needs_approval)) parts.push("with approval");
  return parts.join(", ");
}

/**
 * Shows a step's status, with its duration and its cost if it has them.
 * @type {(name: string, run: Run, spans: Span[]) => HTMLElement}
 */
function progressView(name, run, spans) {
  const { status } = run.steps[name];
  const attempts = spans.filter((span) => span.step === name);

  let duration = null;
  if (attempts.length > 0 && status !== "skipped" && status !== "interrupted") {
    duration = elapsed({
      started_at: attempts[0].started_at,
      ended_at: attempts.at(-1)?.ended_at ?? null,
    });
  }

  let cost = null;
  if (Object.hasOwn(run.usage_by_step, name)) {
    cost = h("span", {}, formatCost(run.usage_by_step[name]));
  }

  return h("small", {}, h("span", { class: "state" }, status), " ", duration, " ", cost);
}

/**
 * Returns what each step needs, without the needs that a longer path already implies.
 * @type {(steps: StepOutline[]) => Map<string, string[]>}
 */
function directNeeds(steps) {
  /** @type {Map<string, Set<string>>} */
  const ancestors = new Map();
  /** @type {Map<string, string[]>} */
  const needsByStep = new Map();

  for (const { name, needs } of steps) {
    const implied = new Set(needs.flatMap((need) => [...(ancestors.get(need) ?? [])]));
    const direct = needs.filter((need) => !implied.has(need));
    needsByStep.set(name, direct);
    ancestors.set(name, new Set([...implied, ...needs]));
  }
  return needsByStep;
}

/**
 * Places each step in the first free row at or below the highest step that it needs. An edge that
 * skips stages reserves a row of its own, so that it passes behind no other step.
 * @param {StepOutline[]} steps
 * @returns {{positions: Map<string, Point>, edges: Edge[], width: number, height: number}}
 */
function layOutGraph(steps) {
  const needsByStep = directNeeds(steps);
  /** @type {Map<string, Point>} */
  const positions = new Map();
  /** @type {Edge[]} */
  const edges = [];
  const grid = new Grid();

  for (const { name, stage } of steps) {
    const x = (stage - 1) * COLUMN_WIDTH;

    const incoming = (needsByStep.get(name) ?? []).map((source) => {
      const from = positions.get(source);
      return { source, from, laneY: from && grid.reserveLane(from, x) };
    });

    const sourceRows = incoming.map(({ from }) => from?.y ?? 0);
    const highestRow = sourceRows.length > 0 ? Math.min(...sourceRows) : 0;
    const position = { x, y: grid.reserveRow([x], highestRow) };

    positions.set(name, position);
    edges.push(...incoming.map((edge) => ({ ...edge, to: position })));
  }

  return { positions, edges, width: grid.maxX + NODE_WIDTH, height: grid.maxY + NODE_HEIGHT };
}

/** The cells of a graph that steps and edges occupy. */
class Grid {
  /** @type {Set<string>} */
  occupied = new Set();
  maxX = 0;
  maxY = 0;

  /**
   * Occupies the first row at or below `y` that is free in all of `columns`, and returns it.
   * @type {(columns: number[], y: number) => number}
   */
  reserveRow(columns, y) {
    while (columns.some((x) => this.occupied.has(`${x} ${y}`))) {
      y += ROW_HEIGHT;
    }

    for (const x of columns) {
      this.occupied.add(`${x} ${y}`);
      this.maxX = Math.max(this.maxX, x);
    }
    this.maxY = Math.max(this.maxY, y);
    return y;
  }

  /**
   * Occupies a row in the columns that an edge skips, and returns it, unless it skips none.
   * @type {(from: Point, toX: number) => number | undefined}
   */
  reserveLane(from, toX) {
    const skipped = [];
    for (let x = from.x + COLUMN_WIDTH; x < toX; x += COLUMN_WIDTH) {
      skipped.push(x);
    }
    return skipped.length > 0 ? this.reserveRow(skipped, from.y) : undefined;
  }
}

/**
 * Returns the SVG path of an edge, with its arrowhead.
 * @type {(edge: Edge) => string}
 */
function edgePath({ from, to, laneY }) {
  if (!from) return "";

  const gap = COLUMN_WIDTH - NODE_WIDTH;
  /** @type {(drop: number) => string} */
  const bend = (drop) => `c ${gap / 2} 0 ${gap / 2} ${drop} ${gap} ${drop}`;

  const start = `M ${from.x + NODE_WIDTH} ${from.y + NODE_HEIGHT / 2}`;
  const arrowhead = "m -6 -4 l 6 4 l -6 4";
  if (laneY === undefined) return `${start} ${bend(to.y - from.y)} ${arrowhead}`;
  return `${start} ${bend(laneY - from.y)} H ${to.x - gap} ${bend(to.y - laneY)} ${arrowhead}`;
}
