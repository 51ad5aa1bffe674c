// What waits for a person.

/** @type {Page} */
async function inboxPage({ main, query, signal }) {
  const footer = h("div");
  const refresh = async () => {
    const { items, next } = await loadPage(`/api/inbox?${query}`, signal);
    list.show(items);
    const nothing =
      items.length === 0 &&
      empty("Nothing waits", "Approvals, and writes whose outcome is unknown, appear here.");
    fill(footer, nothing, pager("inbox", query, next));
  };
  const list = questionList(refresh, true);
  await keepFresh(signal, refresh);
  fill(main, heading("Inbox", "Approvals, and writes in doubt."), list.element, footer);
}

/**
 * No card ever moves, or a press that was aimed at one could approve another: new ones go to the
 * end, and answered ones stay.
 * @type {(answered: () => Promise<unknown>, namesRun: boolean) => {element: HTMLElement, show: (questions: Question[]) => void}}
 */
function questionList(answered, namesRun) {
  const element = h("div");
  /** @type {Map<string, HTMLElement>} */
  const cards = new Map();
  const show = (/** @type {Question[]} */ questions) => {
    const waiting = new Map(questions.map((it) => [`${it.run} ${it.number}`, it]));
    for (const [key, question] of waiting) {
      if (!cards.has(key))
        cards.set(key, element.appendChild(questionView(question, answered, namesRun)));
    }
    for (const [key, card] of cards) {
      const isClosed = !waiting.has(key);
      if (isClosed && card.contains(document.activeElement)) card.focus();
      card.classList.toggle("closed", isClosed);
    }
  };
  return { element, show };
}

/** @type {(question: Question, answered: () => Promise<unknown>, namesRun: boolean) => HTMLElement} */
function questionView(question, answered, namesRun) {
  const { run, step, number, kind, call, approvers, expires_at } = question;
  const note = h("input", {
    placeholder: "Note, for the record",
    "aria-label": "Note",
    class: "grow",
  });
  const answer = async (/** @type {string} */ verb, /** @type {string} */ done, more = {}) => {
    await post(at`/api/runs/${run}/${verb}`, {
      step,
      number,
      note: note.value.trim() || null,
      ...more,
    });
    announce(done);
    await answered();
    await countInbox();
  };
  const applied = async () => {
    const result = jsonField(
      "Its result",
      true,
      {},
      "The run goes on as if the capability had given this.",
    );
    if (await agreed("It was applied", "Go on", result.element))
      await answer("resolve", "Resolved.", { output: result.read() });
  };
  const retry = async () => {
    const warning = h("p", {}, "If it was applied after all, it will be applied twice.");
    if (await agreed("Send it again?", "Send again", warning))
      await answer("resolve", "Sent again.", { retry: true });
  };
  const buttons =
    kind === "approval"
      ? [
          action("Approve", () => answer("approve", "Approved."), "primary"),
          action("Reject", () => answer("reject", "Rejected."), "danger"),
        ]
      : [
          action("It was applied", applied),
          action("Send it again", retry),
          action(
            "Fail the step",
            () => answer("resolve", "The step has failed.", { fail: true }),
            "danger",
          ),
        ];
  const link = h("a", { href: at`#/runs/${run}?step=${step}` }, `${question.workflow} ${run}`);
  const origin =
    namesRun &&
    h(
      "span",
      { class: "muted" },
      may("read") ? link : question.workflow,
      `, started by ${question.principal}, `,
      moment(question.started_at),
    );
  // The message of a call repeats its arguments, and for one in doubt goes on to say what happened.
  const cause = question.message.split("may or may not have been applied").slice(1).at(-1) ?? "";
  const about = !call
    ? visible(question.message)
    : kind === "approval"
      ? ["May it call ", code(call.capability), " with exactly these arguments?"]
      : [
          code(call.capability),
          ` was sent with these arguments, and may or may not have been applied${visible(cause)}`,
        ];
  return h(
    "section",
    { class: `card question ${kind}`, "aria-label": `${words(kind)}: ${step}`, tabindex: -1 },
    h("div", { class: "row" }, badge(kind), h("h2", {}, step), origin),
    h("p", { class: "text" }, about),
    call && h("pre", { tabindex: 0 }, visible(JSON.stringify(call.args, null, 2))),
    facts([
      ["For", approvers?.join(", ")],
      ["Until", expires_at && moment(expires_at)],
    ]),
    question.may_answer
      ? h("div", { class: "row" }, note, buttons)
      : h("p", { class: "muted" }, `It is not for ${me.principal} to answer.`),
    h("p", { class: "over" }, "This no longer waits."),
  );
}

async function countInbox() {
  const counter = document.getElementById("waiting");
  if (!counter) return;
  /** @type {Question[]} */
  const all = await load("/api/inbox");
  const own = all.filter((it) => it.may_answer).length;
  counter.textContent = own === 0 ? "" : own > 99 ? "99+" : String(own);
}
