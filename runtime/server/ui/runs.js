// The list of runs.

const RUN_STATUSES = ["running", "waiting", "interrupted", "succeeded", "failed", "cancelled"];

/** @type {Page} */
async function runsPage({ main, query, signal }) {
  const given = (/** @type {string} */ name) => query.get(name) ?? "";
  /** @type {Workflow[]} */
  const workflows = await load("/api/workflows", signal);
  const apply = (/** @type {Event} */ event) => {
    event.preventDefault();
    const chosen = [...new FormData(filters)].map(([name, value]) => [name, String(value).trim()]);
    query = new URLSearchParams(chosen.filter(([, value]) => value));
    history.replaceState(null, "", `#/runs?${query}`);
    void show();
  };
  const names = workflows.map(({ name }) => [name]);
  const statuses = RUN_STATUSES.map((status) => [status]);
  const where = h("input", {
    name: "where",
    value: given("where"),
    class: "mono",
    placeholder: "input.customer == 'acme'",
  });
  const filters = h(
    "form",
    { class: "filters", role: "search", onsubmit: apply },
    labelled(
      "Status",
      choice([["", "any"], ...statuses], given("status"), { name: "status", onchange: apply }),
    ),
    labelled(
      "Workflow",
      choice([["", "any"], ...names], given("workflow"), { name: "workflow", onchange: apply }),
    ),
    labelled("Where", where),
    h("button", {}, "Filter"),
  );
  const list = h("div");
  const start = may("run") && h("a", { class: "button primary", href: "#/new" }, "New run");
  fill(main, heading("Runs", "Newest first.", start), filters, list);

  let shown = "";
  const show = async () => {
    try {
      const asked = query;
      const page = await loadPage(`/api/runs?limit=50&${asked}`, signal);
      if (asked !== query || shown === (shown = asked + JSON.stringify(page))) return;
      fill(
        list,
        page.items.length > 0 ? runTable(page.items) : noRuns(query),
        pager("runs", query, page.next),
      );
    } catch (error) {
      shown = "";
      fill(
        list,
        h("p", { class: "notice failed", role: "alert" }, /** @type {Error} */ (error).message),
      );
    }
  };
  // A condition may have to read the whole store.
  await show();
  void keepFresh(signal, async () => query.has("where") || show());
}

/** @param {Summary[]} runs */
function runTable(runs) {
  const link = (/** @type {string} */ id) =>
    h("a", { href: at`#/runs/${id}`, "data-key": id, class: "mono" }, id);
  const rows = runs.map((run) => [
    link(run.id),
    run.workflow,
    badge(run.status),
    moment(run.started_at),
  ]);
  return table(["Run", "Workflow", "Status", "Started"], rows);
}

/** @param {URLSearchParams} query */
function noRuns(query) {
  if (query.size > 0) return empty("No run matches", "Try a wider filter.");
  return empty(
    "No runs yet",
    "Start one here, with ",
    code("stipule run"),
    ", or with ",
    code("POST /api/runs"),
    ".",
  );
}

/** @type {(page: string, query: URLSearchParams, next: string | undefined) => HTMLElement} */
function pager(page, query, next) {
  const link = (/** @type {string} */ label, /** @type {string | null} */ before) => {
    const moved = new URLSearchParams(query);
    if (before) moved.set("before", before);
    else moved.delete("before");
    return h("a", { class: "button", href: `#/${page}?${moved}`, "data-key": label }, label);
  };
  const older = next && link("Older", new URLSearchParams(next.split("?")[1]).get("before"));
  return h("div", { class: "row end" }, query.has("before") && link("Newest", null), older);
}
