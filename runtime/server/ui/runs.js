// The list of runs.

const RUN_STATUSES = [
  "queued",
  "running",
  "waiting",
  "interrupted",
  "succeeded",
  "failed",
  "cancelled",
];

/**
 * Shows the runs that match the filters, newest first.
 * @type {Page}
 */
async function runsPage({ main, query, signal }) {
  /** @type {Workflow[]} */
  const workflows = await getJson("/api/workflows", signal);

  const list = h("div");
  let shownState = "";

  /** Fetches the runs for the current query, and redraws the list if they have changed. */
  async function refresh() {
    try {
      const requestedQuery = query;
      const page = await getPage(`/api/runs?limit=50&${requestedQuery}`, signal);
      // The user may have changed the filters while the request was in flight.
      if (requestedQuery !== query) return;

      const state = query + JSON.stringify(page);
      if (state === shownState) return;
      shownState = state;

      const runs = page.items.length > 0 ? runTable(page.items) : noRunsView(query);
      fill(list, runs, pager("runs", query, page.next));
    } catch (error) {
      shownState = "";
      fill(list, h("p", { class: "notice failed", role: "alert" }, messageOf(error)));
    }
  }

  const filters = runFilters(workflows, query, (newQuery) => {
    query = newQuery;
    history.replaceState(null, "", `#/runs?${query}`);
    void refresh();
  });
  const newRunLink = may("run") && h("a", { class: "button primary", href: "#/new" }, "New run");
  fill(main, pageHeading("Runs", "Newest first.", newRunLink), filters, list);

  await refresh();
  void startPolling(signal, async () => {
    // A condition may have to read the whole store, so it is not polled.
    if (!query.has("where")) {
      await refresh();
    }
  });
}

/**
 * Builds the form of filters.
 * @param {Workflow[]} workflows
 * @param {URLSearchParams} query Holds the initial values.
 * @param {(query: URLSearchParams) => void} onChange
 * @returns {HTMLElement}
 */
function runFilters(workflows, query, onChange) {
  /** @type {Listener} */
  const apply = (event) => {
    event.preventDefault();
    onChange(queryFromForm(form));
  };

  /**
   * Builds a drop-down list whose first option turns the filter off.
   * @type {(name: string, values: string[]) => HTMLElement}
   */
  function filterDropdown(name, values) {
    const options = [{ value: "", label: "any" }, ...values.map((value) => ({ value }))];
    return dropdown(options, query.get(name) ?? "", { name, onchange: apply });
  }

  const workflowNames = workflows.map((workflow) => workflow.name);
  const condition = h("input", {
    name: "where",
    value: query.get("where") ?? "",
    class: "mono",
    placeholder: "input.customer == 'acme'",
  });
  const form = h(
    "form",
    { class: "filters", role: "search", onsubmit: apply },
    labelled("Status", filterDropdown("status", RUN_STATUSES)),
    labelled("Workflow", filterDropdown("workflow", workflowNames)),
    labelled("Where", condition),
    h("button", {}, "Filter"),
  );
  return form;
}

/**
 * Returns the fields of a form that are not blank, as a query.
 * @type {(form: HTMLFormElement) => URLSearchParams}
 */
function queryFromForm(form) {
  const query = new URLSearchParams();
  for (const [name, value] of new FormData(form)) {
    const text = String(value).trim();
    if (text) {
      query.append(name, text);
    }
  }
  return query;
}

/**
 * Builds the table of runs.
 * @type {(runs: RunSummary[]) => HTMLElement}
 */
function runTable(runs) {
  const rows = runs.map((run) => [
    h("a", { href: url`#/runs/${run.id}`, "data-key": run.id, class: "mono" }, run.id),
    run.workflow,
    badge(run.status),
    timestamp(run.started_at),
  ]);
  return table(["Run", "Workflow", "Status", "Started"], rows);
}

/**
 * Explains why the list is empty.
 * @type {(query: URLSearchParams) => HTMLElement}
 */
function noRunsView(query) {
  if (query.size > 0) return emptyState("No run matches", "Try a wider filter.");

  return emptyState(
    "No runs yet",
    "Start one here, with ",
    code("stipule run"),
    ", or with ",
    code("POST /api/runs"),
    ".",
  );
}

/**
 * Builds the links to the first and the next page of a listing.
 * @type {(section: string, query: URLSearchParams, nextUrl: string | undefined) => HTMLElement}
 */
function pager(section, query, nextUrl) {
  /**
   * Links to the page that starts at a cursor, or to the first page if there is none.
   * @type {(label: string, cursor: string | null) => HTMLElement}
   */
  function pageLink(label, cursor) {
    const pageQuery = new URLSearchParams(query);
    if (cursor) {
      pageQuery.set("before", cursor);
    } else {
      pageQuery.delete("before");
    }
    return h("a", { class: "button", href: `#/${section}?${pageQuery}`, "data-key": label }, label);
  }

  const links = h("div", { class: "row end" });
  if (query.has("before")) {
    links.append(pageLink("Newest", null));
  }
  if (nextUrl) {
    const [, nextQuery] = nextUrl.split("?");
    links.append(pageLink("Older", new URLSearchParams(nextQuery).get("before")));
  }
  return links;
}
