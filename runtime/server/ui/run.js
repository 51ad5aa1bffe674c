// The page of one run, which follows the run as it happens.

const MAX_QUESTIONS = 20;
const MAX_FAILED_LOOPS = 10;

/**
 * Shows a run, and keeps it up to date.
 * @type {Page}
 */
async function runPage({ main, id, query, signal }) {
  // The link in a notice must also work for someone who may only answer the run's questions.
  if (!may("read") && may("approve")) {
    return inboxPage({ main, id, query: new URLSearchParams({ run: id }), signal });
  }

  /** @type {Run} */
  const run = await getJson(url`/api/runs/${id}`, signal);
  const steps = await fetchPlanSteps(id, run, signal);

  const view = new RunView(run, steps, signal);
  await view.refresh();
  fill(main, view.element);
  await view.showStep(query.get("step") ?? "");

  // Anyone may resume a failed run, so it can still get more events.
  const canResume = () => view.run.status === "failed";
  void followRun(view.run.id, signal, () => view.refresh(), canResume);
}

/**
 * Returns the steps of a run's plan. A run can outlive the models that it was planned with. It
 * then has no plan, and its steps are shown without edges.
 * @type {(id: string, run: Run, signal: AbortSignal) => Promise<StepOutline[]>}
 */
async function fetchPlanSteps(id, run, signal) {
  try {
    const plan = await getJson(url`/api/runs/${id}/plan`, signal);
    return plan.steps;
  } catch {
    return Object.keys(run.steps).map((name) => ({
      name,
      kind: "step",
      stage: 1,
      needs: [],
      skills: [],
      grants: [],
      workflow: null,
      asserts: null,
      when: null,
      for_each: null,
      until: null,
    }));
  }
}

/** The parts of a run's page, and the state that they are drawn from. */
class RunView {
  header = h("div");
  questions = questionList({ showsRun: false, onAnswered: async () => {} });
  graph = h("div");
  waterfall = h("div");
  values = h("div");
  sidebar = h("div");

  /** @type {Span[]} */
  spans = [];
  /** @type {DecisionPanel | undefined} */
  panel;
  selectedStep = "";
  /** The status for which the input, the output and the files were last drawn. */
  shownStatus = "";

  /**
   * Creates the page's empty parts, which `refresh` fills.
   * @param {Run} run
   * @param {StepOutline[]} steps
   * @param {AbortSignal} signal
   */
  constructor(run, steps, signal) {
    this.run = run;
    this.steps = steps;
    this.signal = signal;

    const details = h("div", {}, card("Waterfall", this.waterfall), this.values);
    this.element = h(
      "div",
      {},
      this.header,
      this.questions.element,
      card("Steps", this.graph),
      h("div", { class: "columns" }, details, this.sidebar),
    );
    this.element.addEventListener("keydown", (event) => {
      if (event.key === "Escape") {
        void this.selectStep("");
      }
    });
  }

  /**
   * Fetches the run and its trace, and redraws the page.
   * @type {() => Promise<void>}
   */
  async refresh() {
    /** @type {[Run, {spans: Span[]}]} */
    const [run, trace] = await Promise.all([
      getJson(url`/api/runs/${this.run.id}`, this.signal),
      getJson(url`/api/runs/${this.run.id}/trace`, this.signal),
    ]);
    this.run = run;
    this.spans = trace.spans;

    const notices = [failureView(run.error), failedItemsView(run), waitsView(run)];
    fill(this.header, runHeading(run), notices);

    const waits = run.waiting.filter(isQuestion).slice(0, MAX_QUESTIONS);
    this.questions.show(waits.map((wait) => toQuestion(run, wait)));
    this.questions.element.hidden = run.ended_at !== null;

    if (run.status !== this.shownStatus) {
      const files = await getJson(url`/api/runs/${run.id}/files`, this.signal);
      this.shownStatus = run.status;
      const output = run.status === "succeeded" && card("Output", valueView(run.output));
      fill(this.values, output, card("Input", valueView(run.input)), filesCard(run.id, files));
    }

    this.drawGraph();
    const waterfall = waterfallView(this.spans, (step) => this.selectStep(step));
    fill(this.waterfall, waterfall);
    await this.panel?.update(run);
  }

  /**
   * Redraws the graph, and keeps its scroll position.
   * @type {() => void}
   */
  drawGraph() {
    const { scrollLeft = 0, scrollTop = 0 } = this.graph.firstElementChild ?? {};
    const graph = graphView(this.steps, {
      run: this.run,
      spans: this.spans,
      selected: this.selectedStep,
      select: (step) => this.selectStep(step),
    });
    fill(this.graph, graph);
    graph.scrollTo(scrollLeft, scrollTop);
  }

  /**
   * Shows a step, and puts it in the address. The step "" clears the selection.
   * @type {(step: string) => Promise<void>}
   */
  selectStep(step) {
    const { id } = this.run;
    history.replaceState(null, "", step ? url`#/runs/${id}?step=${step}` : url`#/runs/${id}`);
    return this.showStep(step);
  }

  /**
   * Opens the decision panel for a step, or closes it if the step is "".
   * @type {(step: string) => Promise<void>}
   */
  async showStep(step) {
    const previousStep = this.selectedStep;
    this.selectedStep = step;

    this.panel = step ? new DecisionPanel(this.run, step, () => this.selectStep("")) : undefined;
    fill(this.sidebar, this.panel?.element);
    this.sidebar.hidden = !this.panel;
    this.drawGraph();
    await this.panel?.update();

    if (this.panel) {
      this.panel.title.focus();
    } else {
      const nodes = [...this.graph.querySelectorAll("button")];
      nodes.find((node) => keyOf(node) === previousStep)?.focus();
    }
  }
}

/**
 * Builds the heading of a run's page, with the buttons that resume or cancel the run.
 * @type {(run: Run) => HTMLElement}
 */
function runHeading(run) {
  const subtitle = [
    h("span", { role: "status" }, badge(run.status)),
    h("span", {}, code(run.id)),
    h("span", {}, timestamp(run.started_at), ` by ${run.principal}`),
    h("span", {}, elapsed(run)),
    h("span", {}, formatUsage(run.usage)),
    run.parent && h("a", { href: url`#/runs/${run.parent}` }, "a fork"),
  ];

  const buttons = [];
  if (may("run") && run.status === "failed") {
    buttons.push(actionButton("Try again", () => postJson(url`/api/runs/${run.id}/resume`)));
  }
  if (may("run") && !run.ended_at) {
    buttons.push(actionButton("Cancel run", () => cancelRun(run.id), "danger"));
  }
  return pageHeading(run.workflow, subtitle, buttons);
}

/**
 * Returns whether a wait is for a person.
 * @type {(wait: Wait) => boolean}
 */
function isQuestion({ kind }) {
  return kind === "approval" || kind === "in_doubt";
}

/**
 * Says what a run waits for other than people: its turn, events or timers.
 * @type {(run: Run) => HTMLElement | null}
 */
function waitsView({ status, waiting }) {
  if (status === "queued") {
    const text = "This run starts when the earlier runs with its concurrency key have ended.";
    return card("Queued", h("p", {}, text));
  }

  const waits = waiting.filter((wait) => !isQuestion(wait));
  if (waits.length === 0) return null;

  const lines = waits.slice(0, MAX_QUESTIONS).map(waitLine);
  if (waits.length > lines.length) {
    lines.push(h("p", {}, `And ${waits.length - lines.length} more.`));
  }
  return card("Waiting", lines);
}

/**
 * Says which event or time a step waits for.
 * @type {(wait: Wait) => HTMLElement}
 */
function waitLine({ step, event, key = "", expires_at }) {
  const deadline = expires_at && [" until ", timestamp(expires_at)];
  if (!event) return h("p", {}, code(step), " sleeps", deadline, ".");

  const subject = [code(event), " with the key ", code(escapeInvisible(key))];
  return h("p", {}, code(step), " waits for the event ", subject, deadline, ".");
}

/**
 * Says how many items of each loop have failed, and how to run them again.
 * @type {(run: Run) => HTMLElement | null}
 */
function failedItemsView({ id, failed_items: loops, ended_at }) {
  if (loops.length === 0) return null;

  const lines = [];
  for (const { step, failed, total } of loops.slice(0, MAX_FAILED_LOOPS)) {
    lines.push(h("p", {}, "In ", code(step), `, ${failed} of ${total} items failed.`));
  }
  if (loops.length > MAX_FAILED_LOOPS) {
    lines.push(h("p", {}, `Items failed in ${loops.length} loops in all.`));
  }
  if (ended_at) {
    const command = code(`stipule runs fork ${id} --failed-items`);
    lines.push(h("p", { class: "muted" }, "To run only the failed items again: ", command));
  }
  return card("Failed items", ...lines);
}

/**
 * Cancels a run, if the user confirms.
 * @type {(id: string) => Promise<void>}
 */
async function cancelRun(id) {
  const warning = h("p", {}, "A cancelled run cannot be resumed.");
  if (await confirmDialog("Cancel this run?", "Cancel the run", warning)) {
    await postJson(url`/api/runs/${id}/cancel`);
  }
}

/**
 * Turns one of a run's waits into a question like those in the inbox.
 * @type {(run: Run, wait: Wait) => Question}
 */
function toQuestion({ id, workflow, principal, started_at }, wait) {
  // Only the server can tell whether a pattern among the approvers matches.
  const mayBeApprover =
    !wait.approvers || wait.approvers.some((name) => name === me.principal || name.includes("*"));
  return {
    ...wait,
    run: id,
    workflow,
    principal,
    started_at,
    may_answer: may("approve") && mayBeApprover,
  };
}
