// The client of the HTTP API. The token is in the origin's storage and not in a cookie, so that
// the browser does not send it to another port of the same host.

const TOKEN_KEY = "stipule-token";
const POLL_INTERVAL_MS = 2000;
const RETRY_DELAY_MS = 1000;
const RECONNECT_DELAY_MS = 200;

/**
 * The user who is signed in.
 * @type {Me}
 */
let me = { principal: "", may: [], project: "", problem: null };

/**
 * Returns whether the user has a right.
 * @type {(right: Right) => boolean}
 */
function may(right) {
  return me.may.includes(right);
}

/**
 * Fills in a URL template, and encodes each value so that it stays inside its segment.
 * @type {(parts: TemplateStringsArray, ...values: (string | number)[]) => string}
 */
function url(parts, ...values) {
  return String.raw(parts, ...values.map(encodeURIComponent));
}

/**
 * Parses JSON. Large integers keep all their digits, if the browser supports that.
 * @type {(text: string) => any}
 */
function parseJson(text) {
  return JSON.parse(text, keepLargeInteger);
}

/**
 * Replaces an integer that parsing has rounded with its source text. This is a JSON reviver.
 * @type {(key: string, value: unknown, context?: {source?: string}) => unknown}
 */
function keepLargeInteger(_key, value, context) {
  const isRounded = Number.isInteger(value) && !Number.isSafeInteger(value);
  if (isRounded && context?.source) return JSON.rawJSON(context.source);
  return value;
}

/**
 * Returns the message of an error that was caught.
 * @type {(error: unknown) => string}
 */
function messageOf(error) {
  return /** @type {Error} */ (error).message;
}

/**
 * Sends a request with the token, and throws unless it succeeds. A 401 shows the sign-in form.
 * @param {string} path
 * @param {RequestInit} options
 * @param {Record<string, string>} headers
 * @returns {Promise<Response>}
 */
async function request(path, options = {}, headers = {}) {
  const token = localStorage.getItem(TOKEN_KEY);
  if (token) {
    headers.authorization = `Bearer ${token}`;
  }

  const response = await fetch(path, { ...options, headers }).catch((error) => {
    if (error.name === "AbortError") throw error;
    throw new Error("The server cannot be reached.");
  });
  if (response.ok) return response;

  if (response.status === 401) {
    showSignIn({ wasRefused: Boolean(token) });
  }
  throw await errorFrom(response);
}

/**
 * Turns a failed response into an error, with the server's message and its help.
 * @type {(response: Response) => Promise<Error>}
 */
async function errorFrom(response) {
  const fallback = { error: { message: `the server answered ${response.status}` } };
  const { error } = await response.json().catch(() => fallback);
  return new Error([error.message, error.help].filter(Boolean).join("; "));
}

/**
 * Fetches a JSON document.
 * @type {(path: string, signal?: AbortSignal) => Promise<any>}
 */
async function getJson(path, signal) {
  const response = await request(path, { signal });
  return parseJson(await response.text());
}

/**
 * Fetches one page of a listing, with the URL of the next page if there is one.
 * @type {(path: string, signal: AbortSignal) => Promise<{items: any[], next: string | undefined}>}
 */
async function getPage(path, signal) {
  const response = await request(path, { signal });
  return {
    items: parseJson(await response.text()),
    next: response.headers.get("link")?.match(/<(.*)>/)?.[1],
  };
}

/**
 * Posts a JSON body, and returns the JSON of the response.
 * @type {(path: string, body?: object, headers?: Record<string, string>) => Promise<any>}
 */
async function postJson(path, body = {}, headers = {}) {
  const response = await request(
    path,
    { method: "POST", body: JSON.stringify(body) },
    { "content-type": "application/json", ...headers },
  );
  return parseJson(await response.text());
}

/**
 * Resolves after a delay.
 * @type {(milliseconds: number) => Promise<void>}
 */
function sleep(milliseconds) {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}

/**
 * Calls `refresh` now, and then every few seconds in the background. Only the first call can fail.
 * @type {(signal: AbortSignal, refresh: () => Promise<unknown>) => Promise<void>}
 */
async function startPolling(signal, refresh) {
  await refresh();
  void pollUntilAborted(signal, refresh);
}

/**
 * Calls `refresh` every few seconds while the page is visible, and ignores its failures.
 * @type {(signal: AbortSignal, refresh: () => Promise<unknown>) => Promise<void>}
 */
async function pollUntilAborted(signal, refresh) {
  while (true) {
    await sleep(POLL_INTERVAL_MS);
    if (signal.aborted) return;
    if (!document.hidden) {
      await refresh().catch(() => {});
    }
  }
}

/**
 * Follows a run's events, and reconnects when the stream breaks.
 * @param {string} id
 * @param {AbortSignal} signal
 * @param {() => Promise<unknown>} onChange Is called after each batch of new events.
 * @param {() => boolean} canResume Says whether a run that has ended may still get more events.
 * @returns {Promise<void>}
 */
async function followRun(id, signal, onChange, canResume) {
  let lastEventId = "0";

  while (!signal.aborted) {
    try {
      const headers = { "last-event-id": lastEventId };
      const response = await request(url`/api/runs/${id}/events`, { signal }, headers);
      if (response.status === 204 || !response.body) {
        if (!canResume()) return;
        await sleep(RETRY_DELAY_MS);
        continue;
      }

      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
        lastEventId = lastEventIdIn(chunk.value) ?? lastEventId;
        await runThrottled(onChange);
      }
    } catch {
      await sleep(RETRY_DELAY_MS);
    }
    await sleep(RECONNECT_DELAY_MS);
  }
}

/**
 * Returns the ID of the last server-sent event in a piece of the stream, if it has one.
 * @type {(text: string) => string | undefined}
 */
function lastEventIdIn(text) {
  const matches = [...text.matchAll(/\nid: (\d+)\n/g)];
  return matches.at(-1)?.[1];
}

/**
 * Does `work`, and then rests for as long as it took, so that slow work is done less often.
 * @type {(work: () => Promise<unknown>) => Promise<void>}
 */
async function runThrottled(work) {
  const startedAt = performance.now();
  await work();
  await sleep(performance.now() - startedAt);
}
