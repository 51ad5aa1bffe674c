// Signing in, the frame around the pages, and finding the page for an address.

const THEME_KEY = "stipule-theme";

/** Any one of `rights` shows a section. @type {Record<string, {title: string, rights: Right[], list: Page, one?: Page}>} */
const SECTIONS = {
  runs: { title: "Runs", rights: ["read"], list: runsPage, one: runPage },
  new: { title: "New run", rights: ["run"], list: newRunPage, one: newRunPage },
  inbox: { title: "Inbox", rights: ["read", "approve"], list: inboxPage },
  skills: { title: "Skills", rights: ["read"], list: skillsPage, one: skillPage },
  rollouts: {
    title: "Rollouts",
    rights: ["read", "rollout"],
    list: rolloutsPage,
    one: rolloutPage,
  },
};

/** They end the work of the page that is shown, and of the frame. */
let [visit, session] = [new AbortController(), new AbortController()];

function ownSections() {
  return Object.entries(SECTIONS).filter(([, { rights }]) => rights.some(may));
}

async function route() {
  const frame = document.querySelector("main.page");
  if (!frame) return;
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [path, search] = location.hash.slice("#/".length).split(/\?(.*)/);
  const name = path.split("/")[0] || ownSections()[0]?.[0];
  // A page that is left while it loads writes into an element that nobody sees.
  const [main, focused] = [h("div", { tabindex: -1 }), document.activeElement];
  try {
    if (!Object.hasOwn(SECTIONS, name))
      throw new Error("There is no such page, or this token may see none.");
    const [id, { list, one }] = [decodeURIComponent(path.split("/")[1] ?? ""), SECTIONS[name]];
    await ((id && one) || list)({ main, id, query: new URLSearchParams(search), signal });
  } catch (error) {
    fill(main, empty("This cannot be shown", /** @type {Error} */ (error).message));
  }
  if (signal.aborted) return;
  for (const link of document.querySelectorAll("nav a"))
    link.ariaCurrent = link.getAttribute("href") === `#/${name}` ? "page" : null;
  fill(frame, main);
  // A person who has moved on meanwhile keeps their place.
  if ([focused, document.body].includes(document.activeElement))
    main.focus({ preventScroll: true });
  scrollTo(0, 0);
}

function switchTheme() {
  const isDark =
    (document.documentElement.dataset.theme ??
      (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
  localStorage.setItem(
    THEME_KEY,
    (document.documentElement.dataset.theme = isDark ? "light" : "dark"),
  );
}

function logo() {
  const leaf = svg(
    "svg",
    { viewBox: "0 0 16 16", width: 18, height: 18, "aria-hidden": "true" },
    svg("path", { d: "M2 14C2 6 6 2 14 2c0 8-4 12-12 12z" }),
  );
  return h("span", { class: "logo" }, leaf, "stipule");
}

/** @param {boolean} wasRefused */
function signIn(wasRefused) {
  [visit, session].forEach((it) => it.abort());
  localStorage.removeItem(TOKEN_KEY);
  const token = h("input", {
    type: "password",
    required: true,
    autocomplete: "current-password",
    pattern: "[ -~]+",
  });
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    localStorage.setItem(TOKEN_KEY, token.value.trim());
    void start();
  };
  const hint = ["Open the link that ", code("stipule serve"), " has printed, or paste your token."];
  const refusal =
    wasRefused &&
    h("p", { class: "notice failed", role: "alert" }, "The server does not know that token.");
  const form = h(
    "form",
    { class: "card", onsubmit: submit },
    logo(),
    h("h1", {}, "Sign in"),
    refusal,
    labelled("Token", token, hint),
    h("button", { class: "primary" }, "Sign in"),
  );
  fill(document.body, h("main", { class: "sign-in" }, form));
  token.focus();
}

async function start() {
  const { signal } = (session = new AbortController());
  try {
    me = await load("/api/me");
  } catch (error) {
    if (!signal.aborted)
      fill(document.body, empty("This cannot be shown", /** @type {Error} */ (error).message));
    return;
  }
  const links = ownSections().map(([name, { title }]) =>
    h("a", { href: `#/${name}` }, title, name === "inbox" && h("span", { id: "waiting" })),
  );
  const quiet = (/** @type {string} */ label, /** @type {() => unknown} */ onclick) =>
    h("button", { class: "quiet", onclick }, label);
  const own = h(
    "div",
    { class: "row" },
    h("span", { class: "muted" }, me.principal),
    quiet("Theme", switchTheme),
    quiet("Sign out", () => signIn(false)),
  );
  const banner = h("div", { class: "banner" });
  const header = h(
    "header",
    {},
    logo(),
    h("span", { class: "muted" }, me.project),
    h("nav", {}, links),
    own,
  );
  fill(
    document.body,
    header,
    banner,
    h("main", { class: "page" }),
    h("div", { id: "toasts", role: "status" }),
  );
  await route();
  let [shown, ticks] = ["", 0];
  await keepFresh(signal, async () => {
    const stale = "The project's files have mistakes, so the last good ones are served";
    const problem = await load("/api/me").then(
      (/** @type {Me} */ now) => now.problem ?? "",
      (error) => error.message,
    );
    if (shown !== (shown = problem))
      fill(
        banner,
        problem &&
          h(
            "div",
            { class: "notice waiting" },
            problem.includes("\n") ? folded(stale, block(problem)) : problem,
          ),
      );
    if (ticks++ % 5 === 0) await countInbox().catch(() => {});
  });
}

const linkedToken = new URLSearchParams(location.search).get("token");
if (linkedToken) {
  localStorage.setItem(TOKEN_KEY, linkedToken);
  history.replaceState(null, "", `/${location.hash}`);
}
const keptTheme = localStorage.getItem(THEME_KEY);
if (keptTheme) document.documentElement.dataset.theme = keptTheme;
addEventListener("hashchange", route);
setInterval(tickClocks, 250);
void start();
