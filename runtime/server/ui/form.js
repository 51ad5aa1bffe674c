// The page that starts a run, with a form that is generated from the workflow's input schema.

/** An object that is nested deeper is edited as JSON. */
const MAX_FIELDSET_DEPTH = 3;
/** This many references are followed in a row, so that a cycle ends. */
const MAX_REFERENCE_HOPS = 8;

/**
 * A part of the form.
 * @typedef {object} Field
 * @property {HTMLElement} element
 * @property {() => unknown} read Returns the value, or undefined if it is left out.
 */

/**
 * Where a field is in the input.
 * @typedef {object} FieldContext
 * @property {string} name
 * @property {Schema} root The schema that references are resolved in.
 * @property {number} depth
 * @property {boolean} isRequired Whether the enclosing object requires the field.
 * @property {boolean} isInOptional Whether some enclosing object may be left out.
 * @property {{value: unknown}} [editing] What the field holds, if the form corrects a value.
 */

/**
 * What is needed to build a field of any type.
 * @typedef {object} FieldSpec
 * @property {Schema} schema
 * @property {FieldContext} context
 * @property {string | undefined} type The only type other than null, if there is just one.
 * @property {Child} label
 * @property {boolean} required Whether the user must fill the field in.
 * @property {unknown} initial
 * @property {unknown} blank The value of the field while it is empty.
 */

/**
 * Shows the form for the workflow that the address names, or else for the first one.
 * @type {Page}
 */
async function newRunPage({ main, id, signal }) {
  /** @type {Workflow[]} */
  const workflows = await getJson("/api/workflows", signal);
  const workflow = id ? workflows.find(({ name }) => name === id) : workflows[0];
  if (id && !workflow) throw new Error(`There is no workflow ${id}.`);

  const heading = pageHeading("New run", "The input is checked before anything runs.");
  if (!workflow) {
    const advice = ["Workflows are the files in ", code("workflows/"), "."];
    fill(main, heading, emptyState("No workflows", advice));
    return;
  }

  const plan = card("What it will do", graphView(workflow.plan.steps));
  fill(main, heading, newRunForm(workflow, workflows), plan);
}

/**
 * Builds the form that starts a run of `workflow`.
 * @type {(workflow: Workflow, workflows: Workflow[]) => HTMLElement}
 */
function newRunForm(workflow, workflows) {
  const schema = workflow.input_schema ?? {};
  let field = fieldFor(schema, {
    name: "Input",
    root: schema,
    depth: 0,
    isRequired: true,
    isInOptional: false,
  });
  const fields = h("div", {}, field.element);

  const editAsJson = actionButton("Edit as JSON", async () => {
    field = jsonField({ name: "Input", required: true, initial: field.read() ?? {} });
    fill(fields, field.element);
    fields.querySelector("textarea")?.focus();
    editAsJson.remove();
  });
  const startButton = h("button", { class: "primary", disabled: !may("run") }, "Start run");
  const outcome = h("div", { role: "alert" });
  const form = h(
    "form",
    { class: "card input" },
    labelled("Workflow", workflowPicker(workflow, workflows), workflow.description),
    workflow.problem && h("p", { class: "notice failed" }, workflow.problem),
    fields,
    outcome,
    h("div", { class: "row" }, startButton, editAsJson),
  );

  const idempotencyKeyFor = idempotencyKeys();
  form.addEventListener("submit", async (event) => {
    event.preventDefault();
    try {
      const input = field.read() ?? {};
      await startRun({ workflow: workflow.name, input }, idempotencyKeyFor(input), outcome);
    } catch (error) {
      fill(outcome, h("p", { class: "notice failed" }, messageOf(error)));
    }
  });
  return form;
}

/**
 * Builds the drop-down list that goes to the form of another workflow.
 * @type {(selected: Workflow, workflows: Workflow[]) => HTMLElement}
 */
function workflowPicker(selected, workflows) {
  const options = workflows.map(({ name }) => ({ value: name }));
  const picker = dropdown(options, selected.name, { "data-key": "workflow" });
  picker.addEventListener("change", () => {
    location.hash = url`#/new/${picker.value}`;
  });
  return picker;
}

/**
 * Returns a function that gives the same key until the input changes. Pressing twice, or again
 * after a lost response, then starts only one run.
 * @type {() => (input: unknown) => string}
 */
function idempotencyKeys() {
  const prefix = crypto.getRandomValues(new Uint32Array(4)).join("-");
  let lastInput = "";
  let count = 0;

  return (input) => {
    const json = JSON.stringify(input);
    if (json !== lastInput) {
      lastInput = json;
      count += 1;
    }
    return `${prefix}-${count}`;
  };
}

/**
 * Starts a run, and goes to its page. A user who may not read runs gets the result in `outcome`.
 * @type {(body: object, idempotencyKey: string, outcome: HTMLElement) => Promise<void>}
 */
async function startRun(body, idempotencyKey, outcome) {
  const headers = { "idempotency-key": idempotencyKey };
  if (may("read")) {
    const { id } = await postJson("/api/runs?wait=false", body, headers);
    location.hash = url`#/runs/${id}`;
    return;
  }

  // Without the right to read, the response to this request is all that the user sees of the run.
  fill(outcome, h("p", { class: "notice running" }, "The run has started."));
  /** @type {Run} */
  const run = await postJson("/api/runs?wait=true", body, headers);
  fill(
    outcome,
    h("p", { class: "row" }, badge(run.status), code(run.id)),
    failureView(run.error),
    run.status === "succeeded" && valueView(run.output),
  );
}

/**
 * Follows a schema's local `$ref`. Keywords beside the reference override those of its target.
 * @type {(schema: Schema, root: Schema) => Schema}
 */
function resolveReference(schema, root) {
  for (let hops = 0; hops < MAX_REFERENCE_HOPS; hops += 1) {
    const { $ref, ...siblings } = schema;
    if (!$ref?.startsWith("#")) break;
    schema = { ...lookUpPointer(root, $ref), ...siblings };
  }
  return schema;
}

/**
 * Returns the schema that a fragment such as `#/$defs/item` points to.
 * @type {(root: Schema, fragment: string) => Schema | undefined}
 */
function lookUpPointer(root, fragment) {
  /** @type {any} */
  let target = root;
  for (const token of decodeURIComponent(fragment).split("/").slice(1)) {
    const key = token.replaceAll("~1", "/").replaceAll("~0", "~");
    target = target?.[key];
  }
  return target;
}

/**
 * Rewrites a union of one schema and null as that schema, with null among its types.
 * @type {(schema: Schema, root: Schema) => Schema}
 */
function flattenNullable(schema, root) {
  const variants = schema.anyOf ?? schema.oneOf ?? [];
  const nonNull = variants.filter((variant) => variant.type !== "null");
  if (nonNull.length !== 1 || !nonNull[0]) return schema;

  const inner = resolveReference(nonNull[0], root);
  return { ...inner, ...schema, type: [...typesOf(inner), "null"] };
}

/**
 * Returns the types that a schema names.
 * @type {(schema: Schema) => string[]}
 */
function typesOf(schema) {
  return [schema.type ?? []].flat();
}

/**
 * Builds the field for a schema.
 * @type {(schema: Schema, context: FieldContext) => Field}
 */
function fieldFor(unresolved, context) {
  const field = suitableField(fieldSpec(unresolved, context));
  const { editing } = context;
  if (!editing) return field;

  // A control cannot tell null from "" or from a missing value, so what is untouched is kept.
  const untouched = JSON.stringify(field.read());
  const read = () => {
    const value = field.read();
    return JSON.stringify(value) === untouched ? editing.value : value;
  };
  return { element: field.element, read };
}

/**
 * Builds the field that suits a type. Whatever has no control of its own is edited as JSON.
 * @type {(spec: FieldSpec) => Field}
 */
function suitableField(spec) {
  const { schema, type, context } = spec;
  const items = resolveReference(schema.items ?? {}, context.root);

  if (isFileSchema(schema)) return fileField(spec, schema);
  if (type === "array" && isFileSchema(items)) return fileField(spec, items);
  if (schema.enum) return enumField(spec, schema.enum);
  if (type === "boolean") return enumField(spec, [true, false]);
  if (type === "string") return textField(spec);
  if (type === "integer" || type === "number") return numberField(spec);
  if (type === "array" && items.type === "string" && fitsOnLines(spec)) return linesField(spec);
  if (schema.properties && context.depth < MAX_FIELDSET_DEPTH) {
    return objectField(spec, schema.properties);
  }

  const fallback = context.depth === 0 ? {} : undefined;
  return jsonField({
    name: context.name,
    required: spec.required,
    initial: spec.initial ?? fallback,
    hint: schema.description,
  });
}

/**
 * Works out how a field is labelled, whether it is required, and which values it starts with.
 * @type {(schema: Schema, context: FieldContext) => FieldSpec}
 */
function fieldSpec(unresolved, context) {
  const schema = flattenNullable(resolveReference(unresolved, context.root), context.root);
  const nonNullTypes = typesOf(schema).filter((type) => type !== "null");
  const type = nonNullTypes.length === 1 ? nonNullTypes[0] : undefined;
  const isNullable = typesOf(schema).includes("null");
  const mustBePresent = context.isRequired && !context.isInOptional;

  let blank;
  if (mustBePresent && isNullable) {
    blank = null;
  } else if (mustBePresent && type === "string") {
    blank = "";
  }

  // A default would make an object that is left out look filled in.
  const initial = context.isInOptional ? undefined : schema.default;
  const optionalMark = !context.isRequired && h("span", { class: "muted" }, " optional");
  return {
    schema,
    context,
    type,
    label: [schema.title ?? context.name, optionalMark],
    required: mustBePresent && !isNullable,
    initial: context.editing ? context.editing.value : initial,
    blank,
  };
}

/**
 * Makes a field of one form control.
 * @param {FieldSpec} spec
 * @param {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} control
 * @param {(text: string) => unknown} parse Is called only if the control is not empty.
 * @returns {Field}
 */
function controlField(spec, control, parse) {
  control.name = spec.context.name;
  return {
    element: labelled(spec.label, control, spec.schema.description),
    read: () => (control.value === "" ? spec.blank : parse(control.value)),
  };
}

/**
 * Returns a field's initial value as text, with one line for each item of a list.
 * @type {(spec: FieldSpec) => string}
 */
function initialText({ initial }) {
  if (Array.isArray(initial)) return initial.join("\n");
  if (initial === undefined || initial === null) return "";
  // A large integer is an object that only JSON can print.
  return typeof initial === "string" ? initial : JSON.stringify(initial);
}

/**
 * Returns whether a list's initial items would survive being written one on each line.
 * @type {(spec: FieldSpec) => boolean}
 */
function fitsOnLines({ initial }) {
  return !Array.isArray(initial) || initial.every((item) => /^[^\r\n]+$/.test(item));
}

/**
 * Builds a drop-down list of fixed values.
 * @type {(spec: FieldSpec, values: unknown[]) => Field}
 */
function enumField(spec, values) {
  const options = values.map((value) => {
    const json = JSON.stringify(value);
    return { value: json, label: typeof value === "string" ? value : json };
  });
  const selected = JSON.stringify(spec.initial) ?? "";
  const control = dropdown([{ value: "" }, ...options], selected, { required: spec.required });
  return controlField(spec, control, parseJson);
}

/**
 * Builds a field for a string. Its placeholder is the schema's first example, or else its format.
 * @type {(spec: FieldSpec) => Field}
 */
function textField(spec) {
  const { schema, required } = spec;
  const example = schema.examples?.[0];
  const placeholder = example === undefined ? schema.format : String(example);
  const control = h("textarea", { rows: 1, required, placeholder }, initialText(spec));
  return controlField(spec, control, String);
}

/**
 * Builds a field for a number or an integer.
 * @type {(spec: FieldSpec) => Field}
 */
function numberField(spec) {
  const isInteger = spec.type === "integer";
  const { minimum, maximum } = spec.schema;
  const control = h("input", {
    type: "number",
    required: spec.required,
    value: initialText(spec),
    // The browser counts steps from the minimum, so that of an integer must be whole.
    min: isInteger && minimum !== undefined ? Math.ceil(minimum) : minimum,
    max: maximum,
    step: isInteger ? 1 : "any",
  });
  const field = controlField(spec, control, parseNumber);

  const read = () => {
    // The browser reports text that is no number as an empty control.
    if (control.validity.badInput) throw new Error(`${spec.context.name} is not a number.`);
    return field.read();
  };
  return { element: field.element, read };
}

/**
 * Parses the text of a number input. A large integer keeps all its digits.
 * @type {(text: string) => unknown}
 */
function parseNumber(text) {
  const isJsonInteger = /^-?[1-9]\d*$/.test(text);
  return isJsonInteger ? parseJson(text) : Number(text);
}

/**
 * Builds a field for a list of strings, with one on each line.
 * @type {(spec: FieldSpec) => Field}
 */
function linesField(spec) {
  const control = h("textarea", { rows: 3, placeholder: "One item per line" }, initialText(spec));
  const field = controlField(spec, control, (text) => text.split("\n").filter(Boolean));
  const emptyValue = spec.required ? [] : undefined;
  return { element: field.element, read: () => field.read() ?? emptyValue };
}

/**
 * Builds a group with a field for each property of an object.
 * @type {(spec: FieldSpec, properties: Record<string, Schema>) => Field}
 */
function objectField({ schema, context, label, required }, properties) {
  const original = new Map(Object.entries(context.editing?.value ?? {}));
  const members = Object.entries(properties).map(([name, property]) => {
    const field = fieldFor(property, {
      name,
      root: context.root,
      depth: context.depth + 1,
      isRequired: schema.required?.includes(name) ?? false,
      isInOptional: context.isInOptional || !context.isRequired,
      editing: context.editing && { value: original.get(name) },
    });
    return { name, field };
  });

  const read = () => {
    // A correction keeps the properties that have no field.
    const entries = new Map(original);
    for (const { name, field } of members) {
      entries.set(name, field.read());
    }
    const filledIn = [...entries].filter(([, value]) => value !== undefined);
    if (filledIn.length === 0 && !required) return undefined;
    return Object.fromEntries(filledIn);
  };

  const elements = members.map(({ field }) => field.element);
  if (context.depth === 0) return { element: h("div", {}, elements), read };
  return { element: h("fieldset", {}, h("legend", {}, label), elements), read };
}

/**
 * Builds a field in which any value is typed as JSON. Reading it throws if the JSON is invalid.
 * @type {(options: {name: string, required: boolean, initial: unknown, hint?: string}) => Field}
 */
function jsonField({ name, required, initial, hint }) {
  const control = h(
    "textarea",
    { name, rows: 3, required, class: "mono", spellcheck: "false" },
    JSON.stringify(initial, null, 2),
  );

  const read = () => {
    if (control.value.trim() === "") return undefined;
    try {
      return parseJson(control.value);
    } catch (cause) {
      throw new Error(`${name} is not JSON: ${messageOf(cause)}`, { cause });
    }
  };

  const label = [name, h("span", { class: "muted" }, " as JSON")];
  return { element: labelled(label, control, hint), read };
}
