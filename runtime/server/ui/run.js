// One run, as it happens.

const MOST_QUESTIONS = 20;

/** @type {Page} */
async function runPage({ main, id, query, signal }) {
  /** @type {Run} */
  let run = await load(at`/api/runs/${id}`, signal);
  // A run outlives the models that it was planned with, and is then shown without its edges.
  const bare = Object.keys(run.steps).map((name) => ({
    name,
    kind: "step",
    stage: 1,
    needs: [],
    skills: [],
    grants: [],
  }));
  /** @type {{steps: StepOutline[]}} */
  const plan = await load(at`/api/runs/${id}/plan`, signal).catch(() => ({ steps: bare }));
  const [top, graph, waterfall, values, side] = Array.from({ length: 5 }, () => h("div"));
  const questions = questionList(async () => {}, false);
  const columns = h(
    "div",
    { class: "columns" },
    h("div", {}, card("Waterfall", waterfall), values),
    side,
  );
  /** @type {Span[]} */
  let spans = [];
  /** @type {ReturnType<typeof decisionPanel> | undefined} */
  let panel;
  let [selected, lastStatus] = ["", ""];

  const drawGraph = () => {
    const { scrollLeft = 0, scrollTop = 0 } = graph.firstElementChild ?? {};
    fill(graph, graphView(plan.steps, { run, spans, selected, select }));
    graph.firstElementChild?.scrollTo(scrollLeft, scrollTop);
  };
  const select = (/** @type {string} */ step) => {
    history.replaceState(null, "", step ? at`#/runs/${run.id}?step=${step}` : at`#/runs/${run.id}`);
    return open(step);
  };
  /** @type {(step: string) => Promise<void>} */
  const open = async (step) => {
    const left = selected;
    selected = step;

    panel = step ? decisionPanel(run, step, () => select("")) : undefined;
    fill(side, panel?.element);
    side.hidden = !panel;
    drawGraph();
    await panel?.update();
    const node = [...graph.querySelectorAll("button")].find((it) => it.dataset.key === left);
    (panel?.title ?? node)?.focus();
  };
  const refresh = async () => {
    [run, { spans }] = await Promise.all([
      load(at`/api/runs/${run.id}`, signal),
      load(at`/api/runs/${run.id}/trace`, signal),
    ]);
    fill(top, runHeading(run), failure(run.error));
    questions.show(run.waiting.slice(0, MOST_QUESTIONS).map((wait) => questionOf(run, wait)));
    questions.element.hidden = run.ended_at !== null;
    if (lastStatus !== (lastStatus = run.status)) {
      fill(
        values,
        run.status === "succeeded" && card("Output", valueView(run.output)),
        card("Input", valueView(run.input)),
      );
    }
    drawGraph();
    fill(waterfall, waterfallView(spans, select));
    await panel?.update(run);
  };

  await refresh();
  const closeOnEscape = (/** @type {Event} */ event) =>
    event instanceof KeyboardEvent && event.key === "Escape" && select("");
  fill(
    main,
    h("div", { onkeydown: closeOnEscape }, top, questions.element, card("Steps", graph), columns),
  );
  await open(query.get("step") ?? "");
  // A failed run can be tried again, by anyone.
  void followRun(run.id, signal, refresh, () => run.status === "failed");
}

/** @param {Run} run */
function runHeading(run) {
  const cancel = async () => {
    const warning = h("p", {}, "It cannot be resumed afterwards.");
    if (await agreed("Cancel this run?", "Cancel the run", warning))
      await post(at`/api/runs/${run.id}/cancel`);
  };
  const resume = () => post(at`/api/runs/${run.id}/resume`);
  const about = [
    [code(run.id)],
    [moment(run.started_at), ` by ${run.principal}`],
    [elapsed(run)],
    [spending(run.usage)],
  ];
  const parent = run.parent && h("a", { href: at`#/runs/${run.parent}` }, "a fork");
  return heading(
    run.workflow,
    [
      h("span", { role: "status" }, badge(run.status)),
      about.map((it) => h("span", {}, it)),
      parent,
    ],
    may("run") && run.status === "failed" && action("Try again", resume),
    may("run") && !run.ended_at && action("Cancel run", cancel, "danger"),
  );
}

/** @type {(run: Run, wait: Wait) => Question} */
function questionOf({ id, workflow, principal, started_at }, wait) {
  // A pattern among the approvers is for the server to judge.
  const isAdmitted =
    wait.approvers?.some((name) => name === me.principal || name.includes("*")) ?? true;
  return {
    ...wait,
    run: id,
    workflow,
    principal,
    started_at,
    may_answer: may("approve") && isAdmitted,
  };
}
