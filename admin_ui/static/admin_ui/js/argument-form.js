// The console's form, built from the schema. The JSON beside it is what gets sent.
import { setText } from "./code-fields.js";
import { compact, isJson, pretty, readArray, readObject, readString, writeObject } from "./json-text.js";

const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

// The control, and a way to read it as JSON text. An empty one leaves the argument out.
function controlFor(text, value) {
  const keywords = readObject(text) ?? new Map();
  const schema = JSON.parse(text);
  const types = [schema.type ?? schema.anyOf?.map((each) => each.type) ?? []].flat().filter((type) => type !== "null");
  const choices = readArray(keywords.get("enum"))?.map(compact) ?? (String(types) === "boolean" ? ["true", "false"] : null);
  const fallback = keywords.has("default") ? `Default: ${compact(keywords.get("default"))}` : "";
  if (choices) {
    const select = make("select");
    const options = new Set([...choices, ...(value ? [compact(value)] : [])]);
    select.append(new Option(fallback, ""), ...[...options].map((each) => new Option(readString(each) ?? each, each)));
    select.value = value ? compact(value) : "";
    return [select, () => select.value];
  }
  const isText = String(types) === "string";
  const input = make(schema.writeOnly ? "input" : "textarea", { rows: 1, spellcheck: false, dir: isText ? "auto" : "ltr", autocomplete: "off" });
  if (schema.writeOnly) input.type = "password";
  input.placeholder = fallback || schema.format || { array: "[…]", object: "{…}" }[types] || "";
  const plain = readString(value);
  input.value = plain !== null && (isText || !isJson(plain)) ? plain : value ? compact(value) : "";
  if (isText) input.title = 'Empty leaves it out. For empty text, type "".';
  if (plain === "") input.value = '""';
  return [input, () => input.value && (input.value === '""' || (!isText && isJson(input.value)) ? input.value : JSON.stringify(input.value))];
}

export function argumentForm(area) {
  const pane = document.getElementById("argument-form");
  let schemaText = null;

  function show() {
    if (schemaText === null) return;
    const schema = readObject(schemaText);
    const properties = readObject(schema.get("properties")) ?? new Map();
    const required = JSON.parse(schema.get("required") ?? "[]");
    const values = readObject(area.value.trim() || "{}");
    const note = (textContent) => make("p", { className: "hint", textContent });
    if (!values) return pane.replaceChildren(note("The arguments are not a JSON object. Mend them under JSON."));
    const fields = [...new Set([...properties.keys(), ...values.keys()])].map((name, index) => {
      const text = properties.get(name) ?? "{}";
      const [control, read] = controlFor(text, values.get(name));
      control.id = `argument-${index}`;
      control.ariaRequired = String(required.includes(name));
      control.oninput = () => {
        if (read()) values.set(name, read());
        else values.delete(name);
        setText(area, pretty(writeObject(values)));
      };
      const field = make("div", { className: required.includes(name) ? "field required" : "field" });
      const description = properties.has(name) ? JSON.parse(text).description : "Not one of the parameters.";
      field.append(make("label", { className: "name", htmlFor: control.id, textContent: name }), control);
      if (description) field.append(Object.assign(note(description), { dir: "auto" }));
      return field;
    });
    pane.replaceChildren(...(fields.length ? fields : [note("It takes no arguments.")]));
  }

  document.getElementById("console").addEventListener("switched", show);
  return (text) => {
    if (text === schemaText) return;
    // An argument goes when its parameter does.
    const [before, after] = [schemaText, text].map((each) => readObject(readObject(each)?.get("properties")) ?? new Map());
    const values = [...(readObject(area.value) ?? [])];
    const kept = values.filter(([name]) => after.has(name) || !before.has(name));
    if (kept.length < values.length) setText(area, pretty(writeObject(kept)));
    schemaText = text;
    show();
  };
}
