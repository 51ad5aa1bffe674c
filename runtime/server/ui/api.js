// Talking to the server. The token is kept by origin, and so is not shown to another port of the
// same host.

const TOKEN_KEY = "stipule-token";

/** @type {Me} */
let me = { principal: "", may: [], project: "", problem: null };

/** @param {Right} right */
function may(right) {
  return me.may.includes(right);
}

/** A template whose values stay inside their segment. @type {(parts: TemplateStringsArray, ...values: (string | number)[]) => string} */
function at(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/** Integers keep all their digits, where the browser can. @type {(text: string) => any} */
function parseExactly(text) {
  /** @type {(key: string, value: unknown, context?: {source?: string}) => unknown} */
  const revive = (_, value, context) => {
    const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
    return isRounded && context?.source ? JSON.rawJSON(context.source) : value;
  };
  return JSON.parse(text, revive);
}

/** @type {(path: string, options?: RequestInit, headers?: Record<string, string>) => Promise<Response>} */
async function request(path, options = {}, headers = {}) {
  const token = localStorage.getItem(TOKEN_KEY);
  if (token) headers.authorization = `Bearer ${token}`;
  const response = await fetch(path, { ...options, headers }).catch((error) => {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  });
  if (response.ok) return response;
  if (response.status === 401) signIn(Boolean(token));
  const { error } = await response
    .json()
    .catch(() => ({ error: { message: `the server says ${response.status}` } }));
  throw new Error([error.message, error.help].filter(Boolean).join("; "));
}

/** @type {(path: string, signal?: AbortSignal) => Promise<any>} */
async function load(path, signal) {
  return parseExactly(await (await request(path, { signal })).text());
}

/** @type {(path: string, signal: AbortSignal) => Promise<{items: any[], next: string | undefined}>} */
async function loadPage(path, signal) {
  const response = await request(path, { signal });
  return {
    items: parseExactly(await response.text()),
    next: response.headers.get("link")?.match(/<(.*)>/)?.[1],
  };
}

/** @type {(path: string, body?: object, headers?: Record<string, string>) => Promise<any>} */
async function post(path, body = {}, headers = {}) {
  const options = { method: "POST", body: JSON.stringify(body) };
  return parseExactly(
    await (await request(path, options, { "content-type": "application/json", ...headers })).text(),
  );
}

/** @param {number} milliseconds */
function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/** Does `work` now, and then every few seconds while the page is looked at. @type {(signal: AbortSignal, work: () => Promise<unknown>) => Promise<void>} */
async function keepFresh(signal, work) {
  await work();
  const again = async () => {
    await sleep(2000);
    if (signal.aborted) return;
    if (!document.hidden) await work().catch(() => {});
    void again();
  };
  void again();
}

/** Calls `changed` after a run's new events, and less often the longer that takes. @type {(id: string, signal: AbortSignal, changed: () => Promise<unknown>, mayGoOn: () => boolean) => Promise<void>} */
async function followRun(id, signal, changed, mayGoOn) {
  let last = "0";
  while (!signal.aborted) {
    try {
      const response = await request(
        at`/api/runs/${id}/events`,
        { signal },
        { "last-event-id": last },
      );
      if (response.status === 204 || !response.body) {
        if (!mayGoOn()) return;
        await sleep(1000);
        continue;
      }
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        last = [...chunk.value.matchAll(/\nid: (\d+)\n/g)].at(-1)?.[1] ?? last;
        const began = performance.now();
        await changed();
        await sleep(performance.now() - began);
      }
    } catch {
      await sleep(1000);
    }
    await sleep(200);
  }
}
