// Starting a run, from a form that is made of the workflow's input schema.

const DEEPEST_FIELDSET = 3;

/** `read` gives undefined for a value that is left out. @typedef {{element: HTMLElement, read: () => unknown}} Field */

/** @type {Page} */
async function newRunPage({ main, id, signal }) {
  /** @type {Workflow[]} */
  const workflows = await load("/api/workflows", signal);
  const workflow = id ? workflows.find(({ name }) => name === id) : workflows[0];
  if (id && !workflow) throw new Error(`There is no workflow ${id}.`);
  const title = heading("New run", "The input is checked before anything runs.");
  if (!workflow)
    return fill(
      main,
      title,
      empty("No workflows", "They are the files in ", code("workflows/"), "."),
    );

  const schema = workflow.input_schema ?? {};
  let field = fieldFor(schema, "Input", true, { root: schema, depth: 0 });
  const fields = h("div", {}, field.element);
  const outcome = h("div", { role: "alert" });
  const asJson = action("Edit as JSON", async () => {
    field = jsonField("Input", true, field.read() ?? {});
    fill(fields, field.element);
    fields.querySelector("textarea")?.focus();
    asJson.remove();
  });
  // Pressing twice, or again after a lost answer, gives one run.
  const visit = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let [sent, tries] = ["", 0];
  const submit = async (/** @type {Event} */ event) => {
    event.preventDefault();
    try {
      const input = field.read() ?? {};
      if (sent !== (sent = JSON.stringify(input))) tries += 1;
      const key = { "idempotency-key": `${visit}-${tries}` };
      // Without the right to read, the answer to this request is all that there is to see of the
      // run.
      if (!may("read")) fill(outcome, h("p", { class: "notice running" }, "It is running."));
      /** @type {Run} */
      const run = await post(
        `/api/runs?wait=${!may("read")}`,
        { workflow: workflow.name, input },
        key,
      );
      if (may("read")) location.hash = at`#/runs/${run.id}`;
      else
        fill(
          outcome,
          h("p", { class: "row" }, badge(run.status), code(run.id)),
          failure(run.error),
          run.status === "succeeded" && valueView(run.output),
        );
    } catch (error) {
      fill(outcome, h("p", { class: "notice failed" }, /** @type {Error} */ (error).message));
    }
  };
  const switchTo = () => (location.hash = at`#/new/${picker.value}`);
  const picker = choice(
    workflows.map(({ name }) => [name]),
    workflow.name,
    { onchange: switchTo, "data-key": "workflow" },
  );
  const form = h(
    "form",
    { class: "card input", onsubmit: submit },
    labelled("Workflow", picker, workflow.description),
    workflow.problem && h("p", { class: "notice failed" }, workflow.problem),
    fields,
    outcome,
    h(
      "div",
      { class: "row" },
      h("button", { class: "primary", disabled: !may("run") }, "Start run"),
      asJson,
    ),
  );
  fill(main, title, form, card("What it will do", graphView(workflow.plan.steps)));
}

/** @type {(schema: Schema, root: Schema) => Schema} */
function dereferenced(schema, root) {
  for (let hops = 0; schema.$ref?.startsWith("#") && hops < 8; hops += 1) {
    const { $ref, ...beside } = schema;
    const keys = decodeURIComponent($ref).split("/").slice(1);
    const step = (/** @type {any} */ within, /** @type {string} */ key) =>
      within?.[key.replaceAll("~1", "/").replaceAll("~0", "~")];
    schema = { ...keys.reduce(step, root), ...beside };
  }
  return schema;
}

/** `anyOf` one thing and null, as that thing with null among its types. @type {(schema: Schema, root: Schema) => Schema} */
function nullable(schema, root) {
  const [only, ...more] = (schema.anyOf ?? schema.oneOf ?? []).filter((it) => it.type !== "null");
  if (!only || more.length > 0) return schema;
  const inner = dereferenced(only, root);
  return { ...inner, ...schema, type: [inner.type ?? [], "null"].flat() };
}

/** @type {(written: Schema, name: string, isRequired: boolean, place: {root: Schema, depth: number, isOptional?: boolean}) => Field} */
function fieldFor(written, name, isRequired, place) {
  const schema = nullable(dereferenced(written, place.root), place.root);
  const types = [schema.type ?? []].flat().filter((type) => type !== "null");
  const type = types.length === 1 ? types[0] : undefined;
  const label = [schema.title ?? name, !isRequired && h("span", { class: "muted" }, " optional")];
  const isNullable = [schema.type].flat().includes("null");
  const required = isRequired && !place.isOptional && !isNullable;
  /** @type {(control: HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement, parse: (text: string) => unknown) => Field} */
  const field = (control, parse) => {
    control.name = name;
    const blank =
      !isRequired || place.isOptional
        ? undefined
        : isNullable
          ? null
          : type === "string"
            ? ""
            : undefined;
    return {
      element: labelled(label, control, schema.description),
      read: () => (control.value === "" ? blank : parse(control.value)),
    };
  };
  // A default would make a part that is left out look filled in.
  const initial = place.isOptional ? undefined : schema.default;
  const options = schema.enum ?? (type === "boolean" ? [true, false] : undefined);
  if (options) {
    const shown = options.map((it) => [
      JSON.stringify(it),
      typeof it === "string" ? it : JSON.stringify(it),
    ]);
    return field(
      choice([["", ""], ...shown], JSON.stringify(initial) ?? "", { required }),
      parseExactly,
    );
  }
  const value = [initial ?? []].flat().join("\n");
  if (type === "string") {
    const placeholder =
      schema.examples?.[0] === undefined ? schema.format : String(schema.examples[0]);
    return field(h("textarea", { rows: 1, required, placeholder }, value), String);
  }
  if (type === "integer" || type === "number") {
    const min =
      type === "integer" && schema.minimum !== undefined
        ? Math.ceil(schema.minimum)
        : schema.minimum;
    const bounds = { min, max: schema.maximum, step: type === "integer" ? 1 : "any" };
    const parse = (/** @type {string} */ text) =>
      /^-?[1-9]\d*$/.test(text) ? parseExactly(text) : Number(text);
    return field(h("input", { type: "number", required, value, ...bounds }), parse);
  }
  if (type === "array" && dereferenced(schema.items ?? {}, place.root).type === "string") {
    const lines = field(
      h("textarea", { rows: 3, placeholder: "One on each line" }, value),
      (text) => text.split("\n").filter(Boolean),
    );
    return { ...lines, read: () => lines.read() ?? (required ? [] : undefined) };
  }
  if (schema.properties && place.depth < DEEPEST_FIELDSET) {
    const inner = {
      root: place.root,
      depth: place.depth + 1,
      isOptional: place.isOptional || !isRequired,
    };
    const members = Object.entries(schema.properties).map(([key, it]) => ({
      key,
      ...fieldFor(it, key, schema.required?.includes(key) ?? false, inner),
    }));
    const elements = members.map(({ element }) => element);
    const read = () => {
      const given = members.map((it) => [it.key, it.read()]).filter(([, it]) => it !== undefined);
      return given.length > 0 || required ? Object.fromEntries(given) : undefined;
    };
    return {
      element:
        place.depth === 0
          ? h("div", {}, elements)
          : h("fieldset", {}, h("legend", {}, label), elements),
      read,
    };
  }
  return jsonField(
    name,
    required,
    initial ?? (place.depth === 0 ? {} : undefined),
    schema.description,
  );
}

/** @type {(name: string, required: boolean, value: unknown, hint?: string) => Field} */
function jsonField(name, required, value, hint) {
  const control = h(
    "textarea",
    { name, rows: 3, required, class: "mono", spellcheck: "false" },
    JSON.stringify(value, null, 2),
  );
  const read = () => {
    try {
      return control.value.trim() === "" ? undefined : parseExactly(control.value);
    } catch (cause) {
      throw new Error(`${name} is not JSON: ${/** @type {Error} */ (cause).message}`, { cause });
    }
  };
  return {
    element: labelled([name, h("span", { class: "muted" }, " as JSON")], control, hint),
    read,
  };
}
