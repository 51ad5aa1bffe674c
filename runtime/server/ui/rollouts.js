// Rollouts: their stages, what their guards have seen, and steering them.

/** A candidate is promoted once it is shown to be at most this much worse. */
const MARGIN = 0.05;

/** @type {Record<string, string>} */
const GUARD_TITLES = {
  failure_rate: "Failures",
  cost: "Twice as costly",
  latency: "Twice as slow",
};

/** @type {Page} */
async function rolloutsPage({ main, signal }) {
  let shown = "";
  await keepFresh(signal, async () => {
    /** @type {Standing[]} */
    const all = await load("/api/rollouts", signal);
    if (shown === (shown = JSON.stringify(all))) return;
    const rows = all.map((it) => [
      h("a", { href: at`#/rollouts/${it.skill}`, class: "mono", "data-key": it.skill }, it.skill),
      `${it.previous} → ${it.candidate}`,
      badge(it.state),
      it.stage !== null && stageName(it.stage),
      `${it.samples.stable} stable, ${it.samples.candidate} candidate`,
    ]);
    const none = empty(
      "No rollouts",
      code("stipule rollout start ID@VERSION"),
      " gives a new version traffic in stages.",
    );
    const list =
      rows.length > 0 ? table(["Skill", "Versions", "State", "Stage", "Samples"], rows) : none;
    fill(main, heading("Rollouts", "The latest of each skill."), list);
  });
}

/** @type {Page} */
async function rolloutPage({ main, id, signal }) {
  let shown = "";
  const refresh = async () => {
    /** @type {Standing} */
    const rollout = await load(at`/api/rollouts/${id}`, signal);
    if (shown === (shown = JSON.stringify(rollout))) return;
    const { skill, previous, candidate, state, guards, history: changes } = rollout;
    const phases = [...Map.groupBy(guards, ({ phase }) => phase)].toReversed();
    const rows = changes
      .toReversed()
      .map((it) => [
        moment(it.at),
        it.by,
        it.change,
        h("span", { class: "muted" }, withCode(it.reason)),
      ]);
    const versions = [
      badge(state),
      h(
        "span",
        {},
        skillLink({ id: skill, version: previous }),
        " → ",
        skillLink({ id: skill, version: candidate }),
      ),
    ];
    fill(
      main,
      heading(`Rollout of ${skill}`, versions, may("rollout") && orders(rollout, refresh)),
      rollout.affected_workflows.map(({ workflow, problem }) =>
        h(
          "p",
          { class: "notice failed" },
          "The workflow ",
          code(workflow),
          " ",
          withCode(problem),
          ".",
        ),
      ),
      card(
        "Stages",
        stagesView(rollout),
        (rollout.missing.length > 0 ? rollout.missing : [`Why: ${rollout.reason}.`]).map((it) =>
          h("p", {}, withCode(it)),
        ),
      ),
      phases.map(([phase, own]) =>
        card(
          `Guards in ${phase}`,
          h(
            "div",
            { class: "guards" },
            own.map((it) => guardView(it, rollout)),
          ),
          h("p", { class: "muted" }, LEGEND),
        ),
      ),
      card("History", table(["When", "Who", "What", "Why"], rows)),
    );
  };
  await keepFresh(signal, refresh);
}

const LEGEND =
  "The bar is where the candidate can lie, given the stable version: it stays valid however often you look. The dashed line is 5 points worse than stable.";

/** @param {string | number} stage */
function stageName(stage) {
  return typeof stage === "number" ? `${stage}%` : stage;
}

/** @param {Standing} rollout */
function stagesView({ stages, stage, state }) {
  const all = [...stages, state === "rolled_back" ? "rolled back" : "promoted"];
  const now = stage !== null && stages.includes(stage) ? stages.indexOf(stage) : stages.length;
  const item = (/** @type {string | number} */ it, /** @type {number} */ index) => {
    const look = index === now ? state : index < now && state !== "rolled_back" && "passed";
    return h("li", { class: look, "aria-current": index === now && "step" }, stageName(it));
  };
  return h("ol", { class: "stages" }, all.map(item));
}

/** @type {(rollout: Standing, changed: () => Promise<void>) => Child} */
function orders({ skill, state, previous, candidate }, changed) {
  /** @type {(label: string, order: string, effect: string, look?: string) => HTMLElement} */
  const button = (label, order, effect, look) => {
    const give = async () => {
      const reason = h("input");
      if (
        !(await agreed(
          `${label} ${skill}@${candidate}?`,
          label,
          h("p", {}, effect),
          labelled("Why, for the history", reason),
        ))
      )
        return;
      // The rollout may have changed while the dialog was open, so the request names the state that
      // was shown.
      const body = { reason: reason.value.trim() || null, expect: state };
      try {
        await post(at`/api/rollouts/${`${skill}@${candidate}`}/${order}`, body);
      } finally {
        await changed();
      }
    };
    return action(label, give, look);
  };
  const isOpen = state === "active" || state === "paused";
  return [
    state === "active" &&
      button("Pause", "pause", `${previous} answers everything, and the evidence is kept.`),
    state === "paused" && button("Resume", "resume", "It goes on from the stage that it was at."),
    state !== "rolled_back" &&
      button("Roll back", "rollback", `All traffic goes back to ${previous}.`, "danger"),
    isOpen &&
      button(
        "Promote",
        "promote",
        `${candidate} becomes stable at once, and answers everything.`,
        "primary",
      ),
  ];
}

/** @type {(guard: Guard, rollout: Standing) => HTMLElement} */
function guardView(guard, rollout) {
  const title = Object.hasOwn(GUARD_TITLES, guard.name)
    ? GUARD_TITLES[guard.name]
    : `Score: ${guard.name}`;
  const caption = h("figcaption", { class: "row" }, h("strong", {}, title), badge(guard.verdict));
  const { stable, candidate } = guard;
  if (stable === null || candidate === null)
    return h(
      "figure",
      {},
      caption,
      h("p", { class: "muted" }, "It needs samples of both versions."),
    );
  // For a score, worse is lower.
  const worse = (/** @type {number} */ by) =>
    Math.min(1, Math.max(0, stable + (rollout.metrics.includes(guard.name) ? -by : by)));
  const [low, high] = guard.interval.map(worse).sort((a, b) => a - b);
  const marks = [low, high, stable, candidate, worse(MARGIN)];
  const [from, to] = [
    Math.floor(Math.min(...marks) * 10) / 10,
    Math.ceil(Math.max(...marks) * 10) / 10,
  ];
  const x = (/** @type {number} */ rate) => 128 + ((rate - from) / (to - from || 1)) * 250;
  const percent = (/** @type {number} */ rate) => `${Math.round(rate * 1000) / 10}%`;
  /** @type {(y: number, name: string, rate: number, samples: number, look: string) => Child} */
  const arm = (y, name, rate, samples, look) => [
    svg("text", { x: 0, y: y - 2, class: "arm" }, name),
    svg("text", { x: 0, y: y + 12 }, `${percent(rate)} of ${samples}`),
    svg("circle", { cx: x(rate), cy: y, r: 5, class: look }),
  ];
  const ticks = [from, (from + to) / 2, to].map((rate) => [
    svg("line", { x1: x(rate), x2: x(rate), y1: 4, y2: 80, class: "grid" }),
    svg("text", { x: x(rate), y: 96, "text-anchor": "middle" }, percent(rate)),
  ]);
  const plot = svg(
    "svg",
    {
      viewBox: "0 0 400 100",
      role: "img",
      "aria-label": `${title}: stable ${percent(stable)}, candidate ${percent(candidate)}, from ${percent(low)} to ${percent(high)}`,
    },
    ticks,
    svg("line", { x1: x(worse(MARGIN)), x2: x(worse(MARGIN)), y1: 4, y2: 80, class: "margin" }),
    svg("line", { x1: x(low), x2: x(high), y1: 60, y2: 60, class: "interval" }),
    arm(22, `stable ${rollout.previous}`, stable, guard.samples.stable, "stable"),
    arm(60, `candidate ${rollout.candidate}`, candidate, guard.samples.candidate, "candidate"),
  );
  return h(
    "figure",
    { class: guard.verdict },
    caption,
    plot,
    h("p", { class: "muted" }, `The candidate is ${guard.summary}.`),
  );
}
