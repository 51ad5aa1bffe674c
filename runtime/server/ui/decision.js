// One step's decisions: which version made them, from what, and what came of them.

/**
 * A panel that keeps what a person has picked or typed while the run goes on.
 * @param {Run} first
 * @param {string} step
 * @param {() => void} close
 */
function decisionPanel(first, step, close) {
  const body = h("div");
  const title = h("h2", { tabindex: -1 }, step);
  const closer = h("button", { type: "button", onclick: close }, "Close");
  const element = h(
    "aside",
    { class: "card decision", "aria-label": "Decision" },
    h("div", { class: "heading" }, title, closer),
    body,
  );
  let [picked, shown, run] = [-1, "", first];
  const update = async (/** @type {Run} */ now = run) => {
    run = now;
    /** @type {{decisions: Decision[]}} */
    const { decisions } = await load(at`/api/runs/${run.id}/why?step=${step}`).catch(() => ({
      decisions: [],
    }));
    const culprit = run.steps[step]?.error?.step;
    const failed = decisions.findLastIndex((it) => !it.shadow_of && it.step === culprit);
    const index =
      picked >= 0 ? picked : failed >= 0 ? failed : decisions.findLastIndex((it) => !it.shadow_of);
    const decision = decisions[index];
    if (shown === (shown = JSON.stringify([decisions.length, decision ?? run.steps[step]]))) return;
    const names = decisions.map((it, number) => [
      String(number),
      `${it.step}: ${it.shadow_of ? "shadow, " : ""}${it.status}`,
    ]);
    const pick = () => update(void (picked = Number(picker.value)));
    const picker = choice(names, String(index), { onchange: pick, "data-key": "decision" });
    fill(
      body,
      decisions.length > 1 && labelled(counted(decisions.length, "decision"), picker),
      decision ? decisionView(decision, update) : noDecision(run.steps[step]),
    );
  };
  return { element, title, update };
}

/** @param {StepResult | undefined} result */
function noDecision(result) {
  const why =
    result?.status === "pending"
      ? "It has not started."
      : "It has asked no model, person or capability.";
  const output = result?.status === "succeeded" && [
    h("h3", {}, "Output"),
    valueView(result.output),
  ];
  return h(
    "div",
    {},
    result && badge(result.status),
    h("p", { class: "muted" }, why),
    failure(result?.error ?? null),
    output,
  );
}

/** @type {(decision: Decision, changed: () => Promise<void>) => HTMLElement} */
function decisionView(decision, changed) {
  const { skill, model, arm, messages, context, calls, responses } = decision;
  const part = (/** @type {string} */ title, /** @type {Child} */ content) =>
    content && h("section", {}, h("h3", {}, title), content);
  const answers = responses.map(({ by, answer, note }) => {
    const said = typeof answer === "string" ? answer : "applied";
    return h("p", {}, `${by.claim ?? by.user}: ${said}`, note && ` (${visible(note)})`);
  });
  const sources = context.map(({ name, source, digest }) => [
    name,
    source,
    code(digest.slice(0, 12)),
  ]);
  return h(
    "div",
    {},
    facts([
      ["Status", [badge(decision.status), " ", elapsed(decision)]],
      [
        "Version",
        skill && [
          skillLink(skill),
          h("small", { class: "muted" }, ` digest ${skill.digest.slice(0, 12)}`),
        ],
      ],
      ["Arm", arm && [words(arm), h("small", { class: "muted block" }, decision.arm_reason)]],
      [
        "Model",
        model &&
          `${model.answered ?? model.requested} (${model.provider}, ${model.name})${decision.cached ? ", cached" : ""}`,
      ],
      ["Spent", spending(decision.usage)],
      ["Repairs", decision.repairs > 0 && decision.repairs],
      ["Fed by", decision.upstream.join(", ")],
    ]),
    failure(decision.error),
    part("Input", valueView(decision.input)),
    part("Output", decision.status === "succeeded" && valueView(decision.output)),
    part("Feedback", skill && feedbackView(decision, changed)),
    part("Answered by", answers.length > 0 && answers),
    part("Calls and grants", calls.length > 0 && calls.map(callView)),
    part("Context", sources.length > 0 && table(["Name", "Source", "Digest"], sources)),
    part(
      "Prompt",
      messages.length > 0 && folded(counted(messages.length, "message"), messages.map(messageView)),
    ),
  );
}

/** @param {Call} call */
function callView(call) {
  const grant = call.allowed
    ? (call.rule ?? "allowed")
    : `not allowed${call.rule ? `: ${call.rule}` : ""}`;
  return h(
    "div",
    { class: "call" },
    h("div", { class: "row" }, code(call.capability), badge(call.outcome)),
    facts([
      ["Grant", grant],
      ["Approved by", call.approved_by],
      ["Resolved by", call.resolved_by],
      ["Arguments", jsonBlock(call.args)],
      ["Result", call.result !== null && jsonBlock(call.result)],
    ]),
    failure(call.error),
  );
}

/** @param {Message} message */
function messageView({ role, content, tool_calls = [] }) {
  const calls = tool_calls.map((call) => block(`${call.name}(${call.arguments})`));
  return h("div", {}, h("small", { class: "muted" }, role), content && block(content), calls);
}

/** @type {(decision: Decision, changed: () => Promise<void>) => HTMLElement} */
function feedbackView({ run, step, skill, feedback }, changed) {
  const metric = h("input", {
    value: feedback.at(-1)?.metric ?? "correct",
    "aria-label": "Metric",
    size: 12,
  });
  const usual = metric.value;
  // A score counts only under a name that the rollout guards.
  void load("/api/rollouts").then((/** @type {Standing[]} */ all) => {
    if (metric.value === usual)
      metric.value = all.find((it) => it.skill === skill?.id)?.metrics[0] ?? usual;
  });
  const score = (/** @type {number} */ value) => async () => {
    const { counted: reached } = await post("/api/feedback", {
      run,
      step,
      metric: metric.value.trim(),
      value,
    });
    announce(reached ? "The score is stored, and has reached a guard." : "The score is stored.");
    await changed();
  };
  const given = feedback.map((it) =>
    h("p", {}, code(`${it.metric} = ${it.value}`), ` by ${it.by}, `, moment(it.at)),
  );
  const buttons =
    may("feedback") &&
    h("div", { class: "row" }, metric, action("Good", score(1)), action("Bad", score(0)));
  return h(
    "div",
    {},
    given,
    buttons || (given.length === 0 && h("p", { class: "muted" }, "None.")),
  );
}
