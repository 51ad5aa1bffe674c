// Choosing files for a run's input, and saving the files of a run.

/** A browser needs the address of a download only until it has started to save it. */
const DOWNLOAD_URL_MS = 60000;

/**
 * A file, as a run has it.
 * @typedef {object} FileValue
 * @property {string} $file
 * @property {string} name
 * @property {string} media_type
 * @property {number} bytes
 */

/**
 * Returns whether a schema was written as `type: file`.
 * @type {(schema: Schema) => boolean}
 */
function isFileSchema(schema) {
  return schema.required?.includes("$file") ?? false;
}

/**
 * Builds a field for a file or a list of files. Each is uploaded as soon as it is chosen, and the
 * form cannot be sent until that has succeeded.
 * @type {(spec: FieldSpec, fileSchema: Schema) => Field}
 */
function fileField(spec, fileSchema) {
  if (spec.context.editing) return fixedFileField(spec);

  const isList = spec.type === "array";
  const control = h("input", {
    type: "file",
    name: spec.context.name,
    multiple: isList,
    required: spec.required && !isList,
    accept: fileSchema.properties?.media_type?.enum?.join(","),
  });

  /** @type {FileValue[]} */
  let uploaded = [];
  let choices = 0;
  control.addEventListener("change", async () => {
    choices += 1;
    const choice = choices;
    uploaded = [];
    control.setCustomValidity("Wait until the upload has finished.");

    try {
      const files = await Promise.all([...(control.files ?? [])].map(uploadFile));
      if (choice !== choices) return;
      uploaded = files;
    } catch (error) {
      if (choice !== choices) return;
      control.value = "";
      showToast(messageOf(error), "failed");
    }
    control.setCustomValidity("");
  });

  const read = () => {
    if (isList && (uploaded.length > 0 || spec.required)) return uploaded;
    return uploaded[0] ?? spec.blank;
  };
  return { element: labelled(spec.label, control, spec.schema.description), read };
}

/**
 * Builds a field that only names its files, since a correction cannot bring new ones.
 * @type {(spec: FieldSpec) => Field}
 */
function fixedFileField(spec) {
  const names = filesIn(spec.initial).map((file) => escapeInvisible(file.name));
  const control = h("input", { readonly: true, value: names.join(", ") });
  return { element: labelled(spec.label, control), read: () => spec.initial };
}

/**
 * Returns the files in a value, at any depth.
 * @type {(value: any) => FileValue[]}
 */
function filesIn(value) {
  if (value === null || typeof value !== "object") return [];
  if (isFile(value)) return [value];
  return Object.values(value).flatMap(filesIn);
}

/**
 * Returns whether a value has the shape of a file.
 * @type {(value: any) => boolean}
 */
function isFile(value) {
  return /^[0-9a-f]{64}$/.test(value?.$file) && typeof value.name === "string";
}

/**
 * Uploads a file, and returns the value that stands for it in an input.
 * @type {(file: File) => Promise<FileValue>}
 */
async function uploadFile(file) {
  const response = await request(url`/api/files?name=${file.name}`, { method: "POST", body: file });
  return response.json();
}

/**
 * Lists the files that a run holds, or returns null if it has none.
 * @type {(runId: string, files: FileValue[]) => HTMLElement | null}
 */
function filesCard(runId, files) {
  if (files.length === 0) return null;

  const rows = files.map((file) => [
    escapeInvisible(file.name),
    file.media_type,
    pluralize(file.bytes, "byte"),
    actionButton("Download", () => downloadFile(runId, file)),
  ]);
  return card("Files", table(["Name", "Type", "Size", "Action"], rows));
}

/**
 * Saves a file of a run. A plain link would not send the token.
 * @type {(runId: string, file: FileValue) => Promise<void>}
 */
async function downloadFile(runId, file) {
  const response = await request(url`/api/runs/${runId}/files/${file.$file}`);

  // The address has this page's origin, so its type must be one that no browser runs.
  const bytes = new Blob([await response.blob()], { type: "application/octet-stream" });
  const address = URL.createObjectURL(bytes);
  h("a", { href: address, download: file.name }).click();
  setTimeout(() => URL.revokeObjectURL(address), DOWNLOAD_URL_MS);
}
