// The inbox: approvals and writes in doubt, which wait for a person.

const MAX_INBOX_COUNT = 99;

/**
 * @typedef {object} QuestionOptions
 * @property {boolean} showsRun Whether each question says which run it belongs to.
 * @property {() => Promise<unknown>} onAnswered
 */

/**
 * Posts the answer to one question, and then shows `confirmation` as a toast.
 * @typedef {(verb: string, confirmation: string, fields?: object) => Promise<void>} SendAnswer
 */

/**
 * Shows the questions that wait, and keeps them up to date.
 * @type {Page}
 */
async function inboxPage({ main, query, signal }) {
  const list = questionList({ showsRun: true, onAnswered: refresh });
  const footer = h("div");

  /** Fetches the current page of questions, and shows it. */
  async function refresh() {
    const { items, next } = await getPage(`/api/inbox?${query}`, signal);
    list.show(items);

    const advice = "Approvals, and writes whose outcome is unknown, appear here.";
    const placeholder = items.length === 0 && emptyState("Nothing is waiting", advice);
    fill(footer, placeholder, pager("inbox", query, next));
  }

  await startPolling(signal, refresh);
  fill(main, pageHeading("Inbox", "Approvals, and writes in doubt."), list.element, footer);
}

/**
 * Builds a list of questions in which no card ever moves, or else a press that was aimed at one
 * could approve another. New cards go to the end, and answered ones stay.
 * @param {QuestionOptions} options
 * @returns {{element: HTMLElement, show: (questions: Question[]) => void}}
 */
function questionList(options) {
  const element = h("div");
  /** @type {Map<string, HTMLElement>} */
  const cards = new Map();

  /**
   * Adds a card for each new question, and closes the cards of those that no longer wait.
   * @type {(questions: Question[]) => void}
   */
  function show(questions) {
    const waitingKeys = new Set();
    for (const question of questions) {
      const key = `${question.run} ${question.number}`;
      waitingKeys.add(key);
      if (!cards.has(key)) {
        const card = questionCard(question, options);
        cards.set(key, card);
        element.append(card);
      }
    }

    for (const [key, card] of cards) {
      const isClosed = !waitingKeys.has(key);
      // A closed card hides its buttons, so the card itself takes over the focus.
      if (isClosed && card.contains(document.activeElement)) {
        card.focus();
      }
      card.classList.toggle("closed", isClosed);
    }
  }

  return { element, show };
}

/**
 * Builds the card of one question.
 * @type {(question: Question, options: QuestionOptions) => HTMLElement}
 */
function questionCard(question, { showsRun, onAnswered }) {
  const { step, kind, call, approvers, expires_at } = question;
  const editor = question.edit && question.may_answer ? valueEditor(question.edit) : undefined;
  const proposed = question.edit && (editor?.element ?? shownValue(question.edit.value));
  const controls = question.may_answer
    ? answerControls(question, editor, onAnswered)
    : h("p", { class: "muted" }, `${me.principal} is not allowed to answer this.`);

  return h(
    "section",
    { class: `card question ${kind}`, "aria-label": `${humanize(kind)}: ${step}`, tabindex: -1 },
    h("div", { class: "row" }, badge(kind), h("h2", {}, step), showsRun && originView(question)),
    h("p", { class: "text" }, questionText(question)),
    call && h("pre", { tabindex: 0 }, escapeInvisible(JSON.stringify(call.args, null, 2))),
    question.show !== undefined && shownValue(question.show),
    fileButtons(question),
    proposed && h("div", {}, h("h3", {}, "Proposed value"), proposed),
    definitionList([
      ["For", approvers?.join(", ")],
      ["Until", expires_at && timestamp(expires_at)],
    ]),
    controls,
    h("p", { class: "over" }, "This step is no longer waiting."),
  );
}

/**
 * Shows a value to a person who decides on it, with each file as its name.
 * @type {(value: unknown) => HTMLElement}
 */
function shownValue(value) {
  const json = JSON.stringify(value, (_key, part) => (isFile(part) ? part.name : part));
  const named = parseJson(json);
  return typeof named === "string" ? textBlock(named) : valueView(named);
}

/**
 * Builds a button that downloads each file that a question shows, or returns null if it has none.
 * @type {(question: Question) => HTMLElement | null}
 */
function fileButtons({ run, show, edit, call }) {
  const files = filesIn([show, edit?.value, call?.args]);
  const byDigest = new Map(files.map((file) => [file.$file, file]));
  if (byDigest.size === 0) return null;

  const buttons = [...byDigest.values()].map((file) =>
    actionButton(`Download ${escapeInvisible(file.name)}`, () => downloadFile(run, file)),
  );
  return h("div", { class: "row" }, buttons);
}

/**
 * Builds the form that corrects a proposed value. It reads as undefined until something changes.
 * @type {(edit: {value: unknown, schema: Schema}) => Field}
 */
function valueEditor({ value, schema }) {
  let field = fieldFor(schema, {
    name: "Value",
    root: schema,
    depth: 0,
    isRequired: true,
    isInOptional: false,
    editing: { value },
  });
  const fields = h("div", {}, field.element);

  const editAsJson = actionButton("Edit as JSON", async () => {
    field = jsonField({ name: "Value", required: true, initial: field.read() });
    fill(fields, field.element);
    fields.querySelector("textarea")?.focus();
    editAsJson.remove();
  });

  const read = () => {
    // An emptied form must not pass for an untouched one.
    const current = field.read() ?? null;
    return JSON.stringify(current) === JSON.stringify(value) ? undefined : current;
  };
  const element = h("div", { class: "input" }, invisibleTextNotice(value), fields, editAsJson);
  return { element, read };
}

/**
 * Spells out a value that has invisible characters, which the controls of a form would hide.
 * @type {(value: unknown) => HTMLElement | null}
 */
function invisibleTextNotice(value) {
  const json = JSON.stringify(value);
  if (escapeInvisible(json) === json) return null;

  const text = "This value has invisible characters, which the form does not show:";
  return h("div", { class: "notice waiting" }, text, shownValue(value));
}

/**
 * Says which run a question belongs to, with a link if the user may read runs.
 * @type {(question: Question) => HTMLElement}
 */
function originView({ run, step, workflow, principal, started_at }) {
  const link = h("a", { href: url`#/runs/${run}?step=${step}` }, `${workflow} ${run}`);
  return h(
    "span",
    { class: "muted" },
    may("read") ? link : workflow,
    `, started by ${principal}, `,
    timestamp(started_at),
  );
}

/**
 * Words a question. The message about a call repeats its arguments, which the card shows apart.
 * @type {(question: Question) => Child}
 */
function questionText({ kind, call, message }) {
  if (!call) return escapeInvisible(message);
  if (kind === "approval") {
    return ["Allow the call to ", code(call.capability), " with exactly these arguments?"];
  }

  // After this phrase, the message says what went wrong.
  const phrase = "may or may not have been applied";
  const phraseIndex = message.lastIndexOf(phrase);
  const cause = phraseIndex >= 0 ? message.slice(phraseIndex + phrase.length) : "";
  return [
    code(call.capability),
    ` was sent with these arguments, and ${phrase}${escapeInvisible(cause)}`,
  ];
}

/**
 * Builds the input for a note, and the buttons that answer a question.
 * @param {Question} question
 * @param {Field | undefined} editor
 * @param {() => Promise<unknown>} onAnswered
 * @returns {HTMLElement}
 */
function answerControls({ run, step, number, kind }, editor, onAnswered) {
  const noteInput = h("input", {
    placeholder: "Note (saved with your answer)",
    "aria-label": "Note",
    class: "grow",
  });

  /** @type {SendAnswer} */
  async function send(verb, confirmation, fields = {}) {
    const note = noteInput.value.trim() || null;
    await postJson(url`/api/runs/${run}/${verb}`, { step, number, note, ...fields });
    showToast(confirmation);
    await onAnswered();
    await updateInboxCount();
  }

  const buttons = kind === "approval" ? approvalButtons(send, editor) : inDoubtButtons(send);
  return h("div", { class: "row" }, noteInput, buttons);
}

/**
 * Builds the buttons that answer an approval.
 * @type {(send: SendAnswer, editor: Field | undefined) => HTMLElement[]}
 */
function approvalButtons(send, editor) {
  const approve = async () => {
    const value = editor?.read();
    const confirmation = value === undefined ? "Approved." : "Approved with your correction.";
    await send("approve", confirmation, { value });
  };
  return [
    actionButton("Approve", approve, "primary"),
    actionButton("Reject", () => send("reject", "Rejected."), "danger"),
  ];
}

/**
 * Builds the buttons that resolve a write in doubt.
 * @type {(send: SendAnswer) => HTMLElement[]}
 */
function inDoubtButtons(send) {
  const fail = () => send("resolve", "The step has failed.", { fail: true });
  return [
    actionButton("It was applied", () => resolveAsApplied(send)),
    actionButton("Send it again", () => resolveByRetrying(send)),
    actionButton("Fail the step", fail, "danger"),
  ];
}

/**
 * Asks for the result of a write that was applied, and continues the run with it.
 * @type {(send: SendAnswer) => Promise<void>}
 */
async function resolveAsApplied(send) {
  const result = jsonField({
    name: "Its result",
    required: true,
    initial: {},
    hint: "The run continues as if the capability had returned this result.",
  });
  if (await confirmDialog("It was applied", "Continue", result.element)) {
    await send("resolve", "Resolved.", { output: result.read() });
  }
}

/**
 * Sends a write again, if the user confirms.
 * @type {(send: SendAnswer) => Promise<void>}
 */
async function resolveByRetrying(send) {
  const warning = h("p", {}, "If the write was already applied, it will be applied twice.");
  if (await confirmDialog("Send it again?", "Send again", warning)) {
    await send("resolve", "Sent again.", { retry: true });
  }
}

/**
 * Shows in the navigation bar how many questions the user may answer.
 * @type {() => Promise<void>}
 */
async function updateInboxCount() {
  const counter = document.getElementById("waiting");
  if (!counter) return;

  /** @type {Question[]} */
  const questions = await getJson("/api/inbox");
  const count = questions.filter((question) => question.may_answer).length;
  if (count === 0) {
    counter.textContent = "";
  } else if (count > MAX_INBOX_COUNT) {
    counter.textContent = `${MAX_INBOX_COUNT}+`;
  } else {
    counter.textContent = String(count);
  }
}
