// The panel for one step's decisions: which version made them, from what, and with what result.

/** A panel that keeps what the user has picked or typed while the run continues. */
class DecisionPanel {
  /**
   * The index of the decision that the user has picked, if they have picked one.
   * @type {number | undefined}
   */
  pickedIndex;
  /** What was last drawn. The panel is redrawn only when this changes. */
  shownState = "";

  /**
   * Creates an empty panel, which `update` fills.
   * @param {Run} run
   * @param {string} step
   * @param {() => void} onClose
   */
  constructor(run, step, onClose) {
    this.run = run;
    this.step = step;
    this.title = h("h2", { tabindex: -1 }, step);
    this.body = h("div");

    const closeButton = h("button", { type: "button", onclick: onClose }, "Close");
    this.element = h(
      "aside",
      { class: "card decision", "aria-label": "Decision" },
      h("div", { class: "heading" }, this.title, closeButton),
      this.body,
    );
  }

  /**
   * Fetches the step's decisions, and redraws the panel if what it shows has changed.
   * @type {(run?: Run) => Promise<void>}
   */
  async update(run = this.run) {
    this.run = run;
    const decisions = await fetchDecisions(run.id, this.step);

    const result = this.run.steps[this.step];
    const index = this.pickedIndex ?? defaultDecisionIndex(decisions, result);
    const decision = decisions[index];

    const state = JSON.stringify([decisions.length, decision ?? result]);
    if (state === this.shownState) return;
    this.shownState = state;

    fill(
      this.body,
      decisions.length > 1 && this.picker(decisions, index),
      decision ? decisionView(decision, () => this.update()) : noDecisionView(result),
    );
  }

  /**
   * Builds the drop-down list that switches between the step's decisions.
   * @type {(decisions: Decision[], selectedIndex: number) => HTMLElement}
   */
  picker(decisions, selectedIndex) {
    const options = decisions.map((decision, index) => {
      const shadow = decision.shadow_of ? "shadow, " : "";
      return { value: String(index), label: `${decision.step}: ${shadow}${decision.status}` };
    });

    const picker = dropdown(options, String(selectedIndex), { "data-key": "decision" });
    picker.addEventListener("change", () => {
      this.pickedIndex = Number(picker.value);
      void this.update();
    });
    return labelled(pluralize(decisions.length, "decision"), picker);
  }
}

/**
 * Returns a step's decisions, or none if they cannot be fetched.
 * @type {(runId: string, step: string) => Promise<Decision[]>}
 */
async function fetchDecisions(runId, step) {
  try {
    const { decisions } = await getJson(url`/api/runs/${runId}/why?step=${step}`);
    return decisions;
  } catch {
    return [];
  }
}

/**
 * Finds the decision that failed the step, or else the last one. Shadows are skipped.
 * @type {(decisions: Decision[], result: StepResult | undefined) => number}
 */
function defaultDecisionIndex(decisions, result) {
  const failedStep = result?.error?.step;
  const failedIndex = decisions.findLastIndex(
    (decision) => !decision.shadow_of && decision.step === failedStep,
  );
  if (failedIndex >= 0) return failedIndex;
  return decisions.findLastIndex((decision) => !decision.shadow_of);
}

/**
 * Shows a step that has made no decision.
 * @type {(result: StepResult | undefined) => HTMLElement}
 */
function noDecisionView(result) {
  const isPending = result?.status === "pending";
  const reason = isPending
    ? "This step has not started."
    : "This step did not use a model, a person or a capability.";
  return h(
    "div",
    {},
    result && badge(result.status),
    h("p", { class: "muted" }, reason),
    failureView(result?.error),
    result?.status === "succeeded" && [h("h3", {}, "Output"), valueView(result.output)],
  );
}

/**
 * Shows all that is recorded about a decision.
 * @type {(decision: Decision, onChange: () => Promise<void>) => HTMLElement}
 */
function decisionView(decision, onChange) {
  const { messages, context, calls, responses } = decision;
  const view = h("div", {}, decisionSummary(decision), failureView(decision.error));

  /** @type {(title: string, content: Child) => void} */
  const addSection = (title, content) => view.append(h("section", {}, h("h3", {}, title), content));

  addSection("Input", valueView(decision.input));
  if (decision.show !== undefined) {
    addSection("Shown", shownValue(decision.show));
  }
  if (decision.proposed !== undefined) {
    addSection("Proposed", valueView(decision.proposed));
  }
  if (decision.status === "succeeded") {
    addSection("Output", valueView(decision.output));
  }
  if (decision.skill) {
    addSection("Feedback", feedbackView(decision, onChange));
  }
  if (responses.length > 0) {
    addSection("Answered by", responses.map(responseView));
  }
  if (calls.length > 0) {
    addSection("Calls and grants", calls.map(callView));
  }
  if (context.length > 0) {
    const rows = context.map(({ name, source, digest }) => [
      name,
      source,
      code(shortDigest(digest)),
    ]);
    addSection("Context", table(["Name", "Source", "Digest"], rows));
  }
  if (messages.length > 0) {
    const title = pluralize(messages.length, "message");
    addSection("Prompt", collapsible(title, messages.map(messageView)));
  }
  return view;
}

/**
 * Lists a decision's status, the version and model that made it, and what it cost.
 * @type {(decision: Decision) => HTMLElement}
 */
function decisionSummary(decision) {
  const { skill, arm, model } = decision;
  const digest = skill && h("small", { class: "muted" }, ` digest ${shortDigest(skill.digest)}`);
  const armReason = h("small", { class: "muted block" }, decision.arm_reason);
  const otherSkills = decision.other_skills.map((other) =>
    h("span", { class: "block" }, skillLink(other), ` (${humanize(other.arm)})`),
  );
  const cached = decision.cached ? ", cached" : "";

  return definitionList([
    ["Status", [badge(decision.status), " ", elapsed(decision)]],
    ["Version", skill && [skillLink(skill), digest]],
    ["Arm", arm && [humanize(arm), armReason]],
    ["Also used", otherSkills.length > 0 && otherSkills],
    ["Model", model && describeModel(model) + cached],
    ["Spent", formatUsage(decision.usage)],
    ["Repairs", decision.repairs > 0 && decision.repairs],
    ["Fed by", decision.upstream.join(", ")],
  ]);
}

/**
 * Names the model that answered, with its provider and its name in the project.
 * @type {(model: Model) => string}
 */
function describeModel({ answered, requested, provider, name }) {
  return `${answered ?? requested} (${provider}, ${name})`;
}

/**
 * Shows how a person answered an approval or a write in doubt.
 * @type {(response: PersonResponse) => HTMLElement}
 */
function responseView({ by, answer, note }) {
  const answerWithValue = Object.hasOwn(Object(answer), "output") ? "applied" : "corrected";
  const answerText = typeof answer === "string" ? answer : answerWithValue;
  return h("p", {}, `${by.claim ?? by.user}: ${answerText}`, note && ` (${escapeInvisible(note)})`);
}

/**
 * Shows a call to a capability, and what policy said about it.
 * @type {(call: Call) => HTMLElement}
 */
function callView(call) {
  return h(
    "div",
    { class: "call" },
    h("div", { class: "row" }, code(call.capability), badge(call.outcome)),
    definitionList([
      ["Grant", describeGrant(call)],
      ["Approved by", call.approved_by],
      ["Resolved by", call.resolved_by],
      ["Arguments", jsonBlock(call.args)],
      ["Result", call.result !== null && jsonBlock(call.result)],
    ]),
    failureView(call.error),
  );
}

/**
 * Says whether a call was allowed, and by which rule.
 * @type {(call: Call) => string}
 */
function describeGrant({ allowed, rule }) {
  if (allowed) return rule ?? "allowed";
  return rule ? `not allowed: ${rule}` : "not allowed";
}

/**
 * Shows one message of a prompt.
 * @type {(message: Message) => HTMLElement}
 */
function messageView({ role, content, tool_calls = [] }) {
  const calls = tool_calls.map((call) => textBlock(`${call.name}(${call.arguments})`));
  return h("div", {}, h("small", { class: "muted" }, role), content && textBlock(content), calls);
}

/**
 * Shows a decision's scores, and lets the user add one if they have the right.
 * @type {(decision: Decision, onChange: () => Promise<void>) => HTMLElement}
 */
function feedbackView(decision, onChange) {
  const metricInput = h("input", {
    value: decision.feedback.at(-1)?.metric ?? "correct",
    "aria-label": "Metric",
    size: 12,
  });
  void suggestGuardedMetric(metricInput, decision.skill?.id);

  /**
   * Stores a score under the metric that is typed in.
   * @type {(value: number) => Promise<void>}
   */
  async function sendScore(value) {
    const { run, step } = decision;
    const metric = metricInput.value.trim();
    const { counted, replaced } = await postJson("/api/feedback", { run, step, metric, value });
    const stored = replaced ? "The score replaces your earlier one" : "The score is stored";
    showToast(counted ? `${stored}, and a guard counts it.` : `${stored}.`);
    await onChange();
  }

  const scores = decision.feedback.map((given, index) =>
    scoreView(given, decision.feedback.slice(index + 1)),
  );
  const view = h("div", {}, scores);
  if (may("feedback")) {
    const good = actionButton("Good", () => sendScore(1));
    const bad = actionButton("Bad", () => sendScore(0));
    view.append(h("div", { class: "row" }, metricInput, good, bad));
  } else if (scores.length === 0) {
    view.append(h("p", { class: "muted" }, "None."));
  }
  return view;
}

/**
 * Shows one score, with its correction and its note, and says if a later one has replaced it.
 * @type {(given: Feedback, later: Feedback[]) => HTMLElement}
 */
function scoreView({ metric, value, by, at, expect, note, error }, later) {
  if (value === null) {
    const text = ` got no score from ${by}, which failed: ${error}`;
    return h("p", { class: "muted" }, code(metric), text);
  }

  const isReplaced = later.some(
    (other) => other.value !== null && other.metric === metric && other.by === by,
  );
  return h(
    "p",
    isReplaced ? { class: "muted" } : {},
    code(`${metric} = ${value}`),
    ` by ${by}, `,
    timestamp(at),
    isReplaced && " (replaced)",
    expect !== undefined && [", expecting ", code(JSON.stringify(expect))],
    note !== undefined && `: ${note}`,
  );
}

/**
 * Fills in the metric that the skill's rollout guards, because a score counts only under that name.
 * What the user has typed meanwhile is kept.
 * @type {(metricInput: HTMLInputElement, skillId: string | undefined) => Promise<void>}
 */
async function suggestGuardedMetric(metricInput, skillId) {
  const initial = metricInput.value;
  /** @type {RolloutStatus[]} */
  const rollouts = await getJson("/api/rollouts");
  if (metricInput.value !== initial) return;

  const rollout = rollouts.find(({ skill }) => skill === skillId);
  metricInput.value = rollout?.metrics[0] ?? initial;
}
