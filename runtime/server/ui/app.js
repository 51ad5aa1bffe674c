// The entry point: signing in, the frame around the pages, and routing.

const THEME_KEY = "stipule-theme";
const CLOCK_INTERVAL_MS = 250;
const POLLS_PER_INBOX_COUNT = 5;

/**
 * The sections of the navigation bar, by the first segment of their path.
 * @type {Record<string, Section>}
 */
const SECTIONS = {
  runs: { title: "Runs", rights: ["read"], index: runsPage, detail: runPage },
  new: { title: "New run", rights: ["run"], index: newRunPage, detail: newRunPage },
  inbox: { title: "Inbox", rights: ["read", "approve"], index: inboxPage },
  skills: { title: "Skills", rights: ["read"], index: skillsPage, detail: skillPage },
  rollouts: {
    title: "Rollouts",
    rights: ["read", "rollout"],
    index: rolloutsPage,
    detail: rolloutPage,
  },
};

/** Stops the requests and the polling of the current page. */
let pageController = new AbortController();
/** Stops the polling of the frame. */
let sessionController = new AbortController();

/**
 * Returns the names of the sections that the user may see.
 * @type {() => string[]}
 */
function visibleSections() {
  return Object.keys(SECTIONS).filter((name) => SECTIONS[name].rights.some(may));
}

/**
 * Builds what is shown in place of a page that has failed to load.
 * @type {(error: unknown) => HTMLElement}
 */
function errorPage(error) {
  return emptyState("This page cannot be shown", messageOf(error));
}

/**
 * Shows the page that the address names.
 * @type {() => Promise<void>}
 */
async function route() {
  const frame = document.querySelector("main.page");
  if (!frame) return;

  pageController.abort();
  pageController = new AbortController();
  const { signal } = pageController;

  const [path, search] = location.hash.slice("#/".length).split(/\?(.*)/);
  const [firstSegment, encodedId = ""] = path.split("/");
  const sectionName = firstSegment || visibleSections()[0];
  const focusedBefore = document.activeElement;

  // The page loads into a detached element, so nobody sees it if the user leaves meanwhile.
  const main = h("div", { tabindex: -1 });
  try {
    const page = findPage(sectionName, encodedId);
    const id = decodeURIComponent(encodedId);
    await page({ main, id, query: new URLSearchParams(search), signal });
  } catch (error) {
    fill(main, errorPage(error));
  }
  if (signal.aborted) return;

  markCurrentSection(sectionName);
  fill(frame, main);

  // A user who has moved the focus meanwhile keeps their place.
  if (document.activeElement === focusedBefore || document.activeElement === document.body) {
    main.focus({ preventScroll: true });
  }
  scrollTo(0, 0);
}

/**
 * Returns a section's detail page if there is an ID, and otherwise its index page.
 * @type {(sectionName: string, id: string) => Page}
 */
function findPage(sectionName, id) {
  if (!Object.hasOwn(SECTIONS, sectionName)) {
    throw new Error("This page does not exist, or your token has no access to it.");
  }

  const section = SECTIONS[sectionName];
  if (id && section.detail) return section.detail;
  return section.index;
}

/**
 * Highlights a section's link in the navigation bar.
 * @type {(sectionName: string) => void}
 */
function markCurrentSection(sectionName) {
  for (const link of document.querySelectorAll("nav a")) {
    const isCurrent = link.getAttribute("href") === `#/${sectionName}`;
    link.ariaCurrent = isCurrent ? "page" : null;
  }
}

/**
 * Switches between the light and the dark theme, and remembers the choice.
 * @type {() => void}
 */
function toggleTheme() {
  const systemTheme = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const currentTheme = document.documentElement.dataset.theme ?? systemTheme;
  const newTheme = currentTheme === "dark" ? "light" : "dark";

  document.documentElement.dataset.theme = newTheme;
  localStorage.setItem(THEME_KEY, newTheme);
}

/**
 * Builds the logo.
 * @type {() => HTMLElement}
 */
function logo() {
  const leaf = svg(
    "svg",
    { viewBox: "0 0 16 16", width: 18, height: 18, "aria-hidden": "true" },
    svg("path", { d: "M2 14C2 6 6 2 14 2c0 8-4 12-12 12z" }),
  );
  return h("span", { class: "logo" }, leaf, "stipule");
}

/**
 * Ends the session, forgets the token, and shows the sign-in form.
 * @type {(options: {wasRefused: boolean}) => void}
 */
function showSignIn({ wasRefused }) {
  pageController.abort();
  sessionController.abort();
  localStorage.removeItem(TOKEN_KEY);

  const tokenInput = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "[ -~]+",
  });
  const hint = ["Open the link that ", code("stipule serve"), " printed, or paste your token."];
  const refusal = "The server does not accept that token.";
  const form = h(
    "form",
    { class: "card" },
    logo(),
    h("h1", {}, "Sign in"),
    wasRefused && h("p", { class: "notice failed", role: "alert" }, refusal),
    labelled("Token", tokenInput, hint),
    h("button", { class: "primary" }, "Sign in"),
  );
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    localStorage.setItem(TOKEN_KEY, tokenInput.value.trim());
    void startSession();
  });

  fill(document.body, h("main", { class: "sign-in" }, form));
  tokenInput.focus();
}

/**
 * Finds out who the user is, and then shows the frame and the current page.
 * @type {() => Promise<void>}
 */
async function startSession() {
  sessionController = new AbortController();
  const { signal } = sessionController;

  try {
    me = await getJson("/api/me");
  } catch (error) {
    // After a 401, the session is aborted and the sign-in form is already shown.
    if (!signal.aborted) {
      fill(document.body, errorPage(error));
    }
    return;
  }

  const banner = h("div", { class: "banner" });
  const toasts = h("div", { id: "toasts", role: "status" });
  fill(document.body, headerView(), banner, h("main", { class: "page" }), toasts);

  await route();
  await pollServerStatus(banner, signal);
}

/**
 * Builds the bar at the top of every page.
 * @type {() => HTMLElement}
 */
function headerView() {
  const signOut = () => showSignIn({ wasRefused: false });
  const account = h(
    "div",
    { class: "row" },
    h("span", { class: "muted" }, me.principal),
    h("button", { class: "quiet", onclick: toggleTheme }, "Theme"),
    h("button", { class: "quiet", onclick: signOut }, "Sign out"),
  );
  return h(
    "header",
    {},
    logo(),
    h("span", { class: "muted" }, me.project),
    h("nav", {}, visibleSections().map(sectionLink)),
    account,
  );
}

/**
 * Builds a section's link. The inbox's link has room for the number of waiting questions.
 * @type {(name: string) => HTMLElement}
 */
function sectionLink(name) {
  const counter = name === "inbox" && h("span", { id: "waiting" });
  return h("a", { href: `#/${name}` }, SECTIONS[name].title, counter);
}

/**
 * Keeps the banner and the inbox's counter up to date.
 * @type {(banner: HTMLElement, signal: AbortSignal) => Promise<void>}
 */
function pollServerStatus(banner, signal) {
  let shownProblem = "";
  let polls = 0;

  return startPolling(signal, async () => {
    const problem = await fetchProblem();
    if (problem !== shownProblem) {
      shownProblem = problem;
      fill(banner, problemView(problem));
    }

    if (polls % POLLS_PER_INBOX_COUNT === 0) {
      await updateInboxCount().catch(() => {});
    }
    polls += 1;
  });
}

/**
 * Returns what is wrong with the project or with the connection, or "" if nothing is.
 * @type {() => Promise<string>}
 */
async function fetchProblem() {
  try {
    /** @type {Me} */
    const current = await getJson("/api/me");
    return current.problem ?? "";
  } catch (error) {
    return messageOf(error);
  }
}

/**
 * Builds the banner's content. A problem of several lines is the report of `check`.
 * @type {(problem: string) => HTMLElement | null}
 */
function problemView(problem) {
  if (!problem) return null;

  const title = "The project has errors, so its last valid version is still served";
  const content = problem.includes("\n") ? collapsible(title, textBlock(problem)) : problem;
  return h("div", { class: "notice waiting" }, content);
}

/**
 * Moves a token from the address into storage, so that it does not stay in the browser's history.
 * @type {() => void}
 */
function storeLinkedToken() {
  const token = new URLSearchParams(location.search).get("token");
  if (!token) return;

  localStorage.setItem(TOKEN_KEY, token);
  history.replaceState(null, "", `/${location.hash}`);
}

/**
 * Applies the theme that the user chose on an earlier visit.
 * @type {() => void}
 */
function restoreTheme() {
  const theme = localStorage.getItem(THEME_KEY);
  if (theme) {
    document.documentElement.dataset.theme = theme;
  }
}

storeLinkedToken();
restoreTheme();
addEventListener("hashchange", route);
setInterval(updateClocks, CLOCK_INTERVAL_MS);
void startSession();
