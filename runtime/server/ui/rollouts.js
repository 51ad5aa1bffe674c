// The pages of rollouts: their stages, what their guards have measured, and their controls.

/** A candidate is promoted once it is shown to be at most this much worse. */
const MARGIN = 0.05;

/** @type {Record<string, string>} */
const GUARD_TITLES = {
  failure_rate: "Failures",
  cost: "Twice as costly",
  latency: "Twice as slow",
};

const GUARD_LEGEND =
  "The bar is the confidence interval of the candidate, relative to the stable side. " +
  "It stays valid however often you check it. The dashed line is 5 points worse than stable.";

/** The layout of a guard's plot, in the units of its `viewBox`. */
const PLOT = {
  viewBox: "0 0 400 100",
  left: 128,
  width: 250,
  top: 4,
  bottom: 80,
  stableY: 22,
  candidateY: 60,
  tickLabelY: 96,
};

/**
 * A button that changes a rollout.
 * @typedef {object} RolloutCommand
 * @property {string} label
 * @property {string} verb The last segment of the API's path.
 * @property {string} effect What the dialog says will happen.
 * @property {string} [className]
 */

/**
 * The rates that a guard's plot shows, each from 0 to 1.
 * @typedef {object} GuardRates
 * @property {number} stable
 * @property {number} candidate
 * @property {number} low The lowest rate that the candidate can have.
 * @property {number} high The highest rate that the candidate can have.
 * @property {number} margin The rate that is `MARGIN` worse than stable.
 */

/**
 * Lists the latest rollout of each skill, and keeps the list up to date.
 * @type {Page}
 */
async function rolloutsPage({ main, signal }) {
  let shownState = "";

  await startPolling(signal, async () => {
    /** @type {RolloutStatus[]} */
    const rollouts = await getJson("/api/rollouts", signal);
    const state = JSON.stringify(rollouts);
    if (state === shownState) return;
    shownState = state;

    const heading = pageHeading("Rollouts", "The latest rollout of each skill.");
    fill(main, heading, rolloutTable(rollouts));
  });
}

/**
 * Builds the table of rollouts, or says how to start one if there are none.
 * @type {(rollouts: RolloutStatus[]) => HTMLElement}
 */
function rolloutTable(rollouts) {
  if (rollouts.length === 0) {
    const command = code("stipule rollout start ID@VERSION");
    return emptyState(
      "No rollouts",
      command,
      " sends traffic to a new version or model in stages.",
    );
  }

  return table(["Skill", "Change", "State", "Stage", "Samples"], rollouts.map(rolloutRow));
}

/**
 * Builds the cells of one rollout in the table.
 * @type {(rollout: RolloutStatus) => (HTMLElement | string | false)[]}
 */
function rolloutRow(rollout) {
  const { skill, state, stage, samples } = rollout;
  return [
    h("a", { href: url`#/rollouts/${skill}`, class: "mono", "data-key": skill }, skill),
    `${sideName(rollout, "stable")} → ${sideName(rollout, "candidate")}`,
    badge(state),
    stage !== null && stageName(stage),
    `${samples.stable} stable, ${samples.candidate} candidate`,
  ];
}

/**
 * Names one side of a rollout by what sets it apart: its version, its model or both.
 * @type {(rollout: RolloutStatus, side: "stable" | "candidate") => string}
 */
function sideName({ previous, candidate, models }, side) {
  const version = side === "stable" ? previous : candidate;
  if (models === null) return version;
  return previous === candidate ? models[side].name : `${version} on ${models[side].name}`;
}

/**
 * Shows the rollout of one skill, and keeps it up to date.
 * @type {Page}
 */
async function rolloutPage({ main, id, signal }) {
  let shownState = "";

  /** Fetches the rollout, and redraws the page if it has changed. */
  async function refresh() {
    /** @type {RolloutStatus} */
    const rollout = await getJson(url`/api/rollouts/${id}`, signal);
    const state = JSON.stringify(rollout);
    if (state === shownState) return;
    shownState = state;

    fill(
      main,
      rolloutHeading(rollout, refresh),
      rollout.affected_workflows.map(affectedWorkflowView),
      rolloutWarnings(rollout),
      stagesCard(rollout),
      guardCards(rollout),
      historyCard(rollout),
    );
  }

  await startPolling(signal, refresh);
}

/**
 * Builds the heading of a rollout's page, with its controls if the user may use them.
 * @type {(rollout: RolloutStatus, onChange: () => Promise<void>) => HTMLElement}
 */
function rolloutHeading(rollout, onChange) {
  const { skill, previous, candidate, state, models } = rollout;
  const versions = h(
    "span",
    {},
    skillLink({ id: skill, version: previous }),
    models !== null && ` on ${models.stable.name}`,
    " → ",
    skillLink({ id: skill, version: candidate }),
    models !== null && ` on ${models.candidate.name}`,
  );

  const commands = may("rollout") ? availableCommands(rollout) : [];
  const buttons = commands.map((command) =>
    actionButton(command.label, () => sendCommand(rollout, command, onChange), command.className),
  );
  return pageHeading(`Rollout of ${skill}`, [badge(state), versions], buttons);
}

/**
 * Returns the commands that apply to a rollout in its current state.
 * @type {(rollout: RolloutStatus) => RolloutCommand[]}
 */
function availableCommands(rollout) {
  const { state } = rollout;
  const previous = sideName(rollout, "stable");
  const candidate = sideName(rollout, "candidate");

  const commands = [];
  if (state === "active") {
    const effect = `${previous} gets all traffic, and the samples are kept.`;
    commands.push({ label: "Pause", verb: "pause", effect });
  }
  if (state === "paused") {
    const effect = "The rollout continues from the stage where it was paused.";
    commands.push({ label: "Resume", verb: "resume", effect });
  }
  if (state !== "rolled_back") {
    const effect = `All traffic goes back to ${previous}.`;
    commands.push({ label: "Roll back", verb: "rollback", effect, className: "danger" });
  }
  if (state === "active" || state === "paused") {
    const effect = `${candidate} becomes stable immediately, and gets all traffic.`;
    commands.push({ label: "Promote", verb: "promote", effect, className: "primary" });
  }
  return commands;
}

/**
 * Sends a command with the user's reason, if they confirm it.
 * @param {RolloutStatus} rollout
 * @param {RolloutCommand} command
 * @param {() => Promise<void>} onChange
 * @returns {Promise<void>}
 */
async function sendCommand(rollout, { label, verb, effect }, onChange) {
  const { skill, candidate, state, models } = rollout;
  const target = `${skill}@${candidate}`;
  const model = models?.candidate.name;
  const reasonInput = h("input");
  const isConfirmed = await confirmDialog(
    model === undefined ? `${label} ${target}?` : `${label} ${target} on ${model}?`,
    label,
    h("p", {}, effect),
    labelled("Reason (saved in the history)", reasonInput),
  );
  if (!isConfirmed) return;

  // The rollout may have changed while the dialog was open, so the request names the state that
  // was shown.
  const body = { reason: reasonInput.value.trim() || null, expect: state, model };
  try {
    await postJson(url`/api/rollouts/${target}/${verb}`, body);
  } finally {
    await onChange();
  }
}

/**
 * Warns about a workflow that has a problem with the candidate.
 * @type {(affected: {workflow: string, problem: string}) => HTMLElement}
 */
function affectedWorkflowView({ workflow, problem }) {
  const sentence = ["The workflow ", code(workflow), " ", withInlineCode(problem), "."];
  return h("p", { class: "notice failed" }, sentence);
}

/**
 * Shows what keeps a rollout from working as it was meant to.
 * @type {(rollout: RolloutStatus) => HTMLElement[]}
 */
function rolloutWarnings(rollout) {
  const errors = rollout.monitor_errors.map(
    ({ monitor, count, last_error }) =>
      `The monitor \`${monitor}\` has failed on ${pluralize(count, "sample")}: ${last_error}`,
  );
  const texts = [...rollout.warnings, ...errors];
  return texts.map((text) => h("p", { class: "notice failed" }, withInlineCode(text)));
}

/**
 * Returns a stage's name. A number is a share of the traffic.
 * @type {(stage: string | number) => string}
 */
function stageName(stage) {
  return typeof stage === "number" ? `${stage}%` : stage;
}

/**
 * Shows the stages, with what the rollout still waits for, or else why it is where it is.
 * @type {(rollout: RolloutStatus) => HTMLElement}
 */
function stagesCard(rollout) {
  const notes = rollout.missing.length > 0 ? rollout.missing : [`Why: ${rollout.reason}.`];
  const paragraphs = notes.map((note) => h("p", {}, withInlineCode(note)));
  return card("Stages", stagesView(rollout), paragraphs);
}

/**
 * Draws the stages in a row that ends with the outcome, and marks the current one.
 * @type {(rollout: RolloutStatus) => HTMLElement}
 */
function stagesView({ stages, stage, state }) {
  const isRolledBack = state === "rolled_back";
  const names = [...stages.map(stageName), isRolledBack ? "rolled back" : "promoted"];
  const isInStage = stage !== null && stages.includes(stage);
  const currentIndex = isInStage ? stages.indexOf(stage) : stages.length;

  const items = names.map((name, index) => {
    if (index === currentIndex) return h("li", { class: state, "aria-current": "step" }, name);
    if (index < currentIndex && !isRolledBack) return h("li", { class: "passed" }, name);
    return h("li", {}, name);
  });
  return h("ol", { class: "stages" }, items);
}

/**
 * Lists the changes to a rollout, newest first.
 * @type {(rollout: RolloutStatus) => HTMLElement}
 */
function historyCard(rollout) {
  const entries = rollout.history.toReversed();
  const rows = entries.map(({ at, by, change, reason }) => [
    timestamp(at),
    by,
    change,
    h("span", { class: "muted" }, withInlineCode(reason)),
  ]);
  return card("History", table(["When", "Who", "What", "Why"], rows));
}

/**
 * Builds a card with the guards of each phase, latest phase first.
 * @type {(rollout: RolloutStatus) => HTMLElement[]}
 */
function guardCards(rollout) {
  const guardsByPhase = Map.groupBy(rollout.guards, (guard) => guard.phase);
  return [...guardsByPhase].toReversed().map(([phase, guards]) => {
    const figures = guards.map((guard) => guardView(guard, rollout));
    return card(
      `Guards in ${phase}`,
      h("div", { class: "guards" }, figures),
      h("p", { class: "muted" }, GUARD_LEGEND),
    );
  });
}

/**
 * Shows a guard's verdict, with a plot once both versions have samples.
 * @type {(guard: Guard, rollout: RolloutStatus) => HTMLElement}
 */
function guardView(guard, rollout) {
  const caption = h(
    "figcaption",
    { class: "row" },
    h("strong", {}, guardTitle(guard)),
    badge(guard.verdict),
  );

  const rates = guardRates(guard, rollout);
  if (!rates) {
    const note = h("p", { class: "muted" }, "This guard needs samples of both sides.");
    return h("figure", {}, caption, note);
  }

  const summary = h("p", { class: "muted" }, `The candidate is ${guard.summary}.`);
  return h("figure", { class: guard.verdict }, caption, guardPlot(guard, rollout, rates), summary);
}

/**
 * Returns a guard's title. A guard that is not built in watches a feedback score.
 * @type {(guard: Guard) => string}
 */
function guardTitle({ name }) {
  return Object.hasOwn(GUARD_TITLES, name) ? GUARD_TITLES[name] : `Score: ${name}`;
}

/**
 * Works out the rates to plot, or returns null while either version has no samples.
 * @type {(guard: Guard, rollout: RolloutStatus) => GuardRates | null}
 */
function guardRates({ name, stable, candidate, interval }, rollout) {
  if (stable === null || candidate === null) return null;

  // A worse score is lower, while a worse rate of any other kind is higher.
  const direction = rollout.metrics.includes(name) ? -1 : 1;
  /** @type {(amount: number) => number} */
  const worseBy = (amount) => Math.min(1, Math.max(0, stable + direction * amount));

  const bounds = interval.map(worseBy);
  return {
    stable,
    candidate,
    low: Math.min(...bounds),
    high: Math.max(...bounds),
    margin: worseBy(MARGIN),
  };
}

/**
 * Formats a rate as a percentage, with at most one decimal.
 * @type {(rate: number) => string}
 */
function formatPercent(rate) {
  return `${Math.round(rate * 1000) / 10}%`;
}

/**
 * Plots the rates of both versions, the candidate's interval and the margin on one axis.
 * @type {(guard: Guard, rollout: RolloutStatus, rates: GuardRates) => SVGElement}
 */
function guardPlot(guard, rollout, rates) {
  const { stable, candidate, low, high, margin } = rates;

  // The axis covers all the rates, and starts and ends at a multiple of 10%.
  const axisMin = Math.floor(Math.min(...Object.values(rates)) * 10) / 10;
  const axisMax = Math.ceil(Math.max(...Object.values(rates)) * 10) / 10;
  const axisLength = axisMax - axisMin || 1;
  /** @type {(rate: number) => number} */
  const toX = (rate) => PLOT.left + ((rate - axisMin) / axisLength) * PLOT.width;

  /**
   * Draws the labels and the dot of one version.
   * @type {(arm: "stable" | "candidate", version: string, y: number) => SVGElement[]}
   */
  function armMarks(arm, version, y) {
    return [
      svg("text", { x: 0, y: y - 2, class: "arm" }, `${arm} ${version}`),
      svg("text", { x: 0, y: y + 12 }, `${formatPercent(rates[arm])} of ${guard.samples[arm]}`),
      svg("circle", { cx: toX(rates[arm]), cy: y, r: 5, class: arm }),
    ];
  }

  const ticks = [axisMin, (axisMin + axisMax) / 2, axisMax].map((rate) => [
    verticalLine(toX(rate), "grid"),
    svg("text", { x: toX(rate), y: PLOT.tickLabelY, "text-anchor": "middle" }, formatPercent(rate)),
  ]);
  const intervalBar = svg("line", {
    x1: toX(low),
    x2: toX(high),
    y1: PLOT.candidateY,
    y2: PLOT.candidateY,
    class: "interval",
  });
  const description =
    `${guardTitle(guard)}: stable ${formatPercent(stable)}, ` +
    `candidate ${formatPercent(candidate)}, from ${formatPercent(low)} to ${formatPercent(high)}`;

  return svg(
    "svg",
    { viewBox: PLOT.viewBox, role: "img", "aria-label": description },
    ticks,
    verticalLine(toX(margin), "margin"),
    intervalBar,
    armMarks("stable", sideName(rollout, "stable"), PLOT.stableY),
    armMarks("candidate", sideName(rollout, "candidate"), PLOT.candidateY),
  );
}

/**
 * Draws a line from the top of a plot to its bottom.
 * @type {(x: number, className: string) => SVGElement}
 */
function verticalLine(x, className) {
  return svg("line", { x1: x, x2: x, y1: PLOT.top, y2: PLOT.bottom, class: className });
}
