// Builds the console's form from the schema. The form edits the JSON field beside it, which is what gets sent.
import { setText } from "./code-fields.js";
import { compact, isJson, pretty, readArray, readObject, readString, writeObject } from "./json-text.js";

const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

// Returns a parameter's control, and a function that reads it as JSON text. Empty text leaves the argument out.
function controlFor(text, value) {
  const keywords = readObject(text) ?? new Map();
  const schema = JSON.parse(text);
  const types = [schema.type ?? schema.anyOf?.map((branch) => branch.type) ?? []].flat().filter((type) => type !== "null");
  const choices = readArray(keywords.get("enum"))?.map(compact) ?? (String(types) === "boolean" ? ["true", "false"] : null);
  const defaultHint = keywords.has("default") ? `Default: ${compact(keywords.get("default"))}` : "";
  if (choices) {
    const select = createElement("select");
    const options = new Set([...choices, ...(value ? [compact(value)] : [])]);
    select.append(new Option(defaultHint, ""), ...[...options].map((json) => new Option(readString(json) ?? json, json)));
    select.value = value ? compact(value) : "";
    return { control: select, read: () => select.value };
  }
  const isText = String(types) === "string";
  const input = createElement(schema.writeOnly ? "input" : "textarea", { rows: 1, spellcheck: false, dir: isText ? "auto" : "ltr", autocomplete: "off" });
  if (schema.writeOnly) input.type = "password";
  input.placeholder = defaultHint || schema.format || { array: "[…]", object: "{…}" }[types] || "";
  const plain = readString(value);
  // A string is shown without its quotes, unless it would then be read back as another type.
  if (plain !== null && (isText || !isJson(plain))) input.value = plain;
  else if (value) input.value = compact(value);
  if (isText) input.title = 'Empty leaves it out. For empty text, type "".';
  if (plain === "") input.value = '""';
  const read = () => {
    const isAlreadyJson = input.value === '""' || (!isText && isJson(input.value));
    return !input.value || isAlreadyJson ? input.value : JSON.stringify(input.value);
  };
  return { control: input, read };
}

// Returns a picker that writes the chosen file into a parameter's control, or null if the parameter is no file.
function filePickerFor(name, text, control) {
  const { properties } = JSON.parse(text);
  if (properties?.data?.contentEncoding !== "base64" || !properties.media_type) return null;
  const picker = createElement("input", { type: "file", ariaLabel: `Choose a file for ${name}` });
  picker.onchange = () => {
    const [file] = picker.files;
    if (!file) return;
    const reader = new FileReader();
    reader.onload = () => {
      const data = reader.result.split(",")[1] ?? "";
      control.value = JSON.stringify({ name: file.name, media_type: file.type || "application/octet-stream", data });
      control.dispatchEvent(new Event("input", { bubbles: true }));
    };
    reader.readAsDataURL(file);
  };
  return picker;
}

// Returns a function that rebuilds the form for a new schema.
export function argumentForm(area) {
  const pane = document.getElementById("argument-form");
  let schemaText = null;

  function show() {
    if (schemaText === null) return;
    const schema = readObject(schemaText);
    const properties = readObject(schema.get("properties")) ?? new Map();
    const required = JSON.parse(schema.get("required") ?? "[]");
    const values = readObject(area.value.trim() || "{}");
    const note = (textContent) => createElement("p", { className: "hint", textContent });
    if (!values) return pane.replaceChildren(note("The arguments are not a JSON object. Mend them under JSON."));
    const fields = [...new Set([...properties.keys(), ...values.keys()])].map((name, index) => {
      const text = properties.get(name) ?? "{}";
      const { control, read } = controlFor(text, values.get(name));
      control.id = `argument-${index}`;
      control.ariaRequired = String(required.includes(name));
      control.oninput = () => {
        if (read()) values.set(name, read());
        else values.delete(name);
        setText(area, pretty(writeObject(values)));
      };
      const field = createElement("div", { className: required.includes(name) ? "field required" : "field" });
      const description = properties.has(name) ? JSON.parse(text).description : "Not one of the parameters.";
      field.append(createElement("label", { className: "name", htmlFor: control.id, textContent: name }), control);
      const picker = filePickerFor(name, text, control);
      if (picker) field.append(picker);
      if (description) field.append(Object.assign(note(description), { dir: "auto" }));
      return field;
    });
    pane.replaceChildren(...(fields.length ? fields : [note("It takes no arguments.")]));
  }

  document.getElementById("console").addEventListener("switched", show);
  return (text) => {
    if (text === schemaText) return;
    // An argument is removed when its parameter is removed from the schema.
    const [before, after] = [schemaText, text].map((schema) => readObject(readObject(schema)?.get("properties")) ?? new Map());
    const values = [...(readObject(area.value) ?? [])];
    const kept = values.filter(([name]) => after.has(name) || !before.has(name));
    if (kept.length < values.length) setText(area, pretty(writeObject(kept)));
    schemaText = text;
    show();
  };
}
