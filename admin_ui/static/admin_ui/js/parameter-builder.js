// Shows a row for each property of a schema. Each edit changes one keyword in its text, and leaves the rest as written.
import { setText } from "./code-fields.js";
import { compact, pretty, readArray, readObject, readString, writeObject } from "./json-text.js";

const element = (id) => document.getElementById(id);
const EMPTY_SCHEMA = '{"type":"object","properties":{},"additionalProperties":false}';

// Returns a function that takes the schema derived from the definition, which is shown unless there is a custom one.
export function parameterBuilder(area) {
  const rows = element("parameter-rows");
  let derived = null;

  function edit(change) {
    const schema = readObject(area.value);
    const parts = { properties: readObject(schema.get("properties")) ?? new Map(), required: readArray(schema.get("required"))?.map(readString) ?? [] };
    change(parts);
    schema.set("properties", writeObject(parts.properties));
    if (parts.required.length) schema.set("required", JSON.stringify(parts.required));
    else schema.delete("required");
    setText(area, pretty(writeObject(schema)));
  }

  function rowFor(name, text, isRequired) {
    const row = element("parameter-row").content.firstElementChild.cloneNode(true);
    const part = (which) => row.querySelector(`[data-part=${which}]`);
    const keywords = readObject(text) ?? new Map();
    const setKeyword = (keyword, value) =>
      edit(({ properties }) => {
        const all = readObject(properties.get(name)) ?? new Map();
        if (value) all.set(keyword, value);
        else all.delete(keyword);
        properties.set(name, writeObject(all));
      });

    const type = compact(keywords.get("type") ?? '""').replace('""', "");
    if (![...part("type").options].some((option) => option.value === type)) part("type").add(new Option(readArray(type)?.map(readString).join(" or ") ?? type, type));
    row.ariaLabel = part("name").value = name;
    part("type").value = type;
    part("required").checked = isRequired;
    part("description").value = readString(keywords.get("description")) ?? "";
    part("rest").textContent = [...keywords].filter(([key]) => !["type", "description"].includes(key)).map(([key, value]) => `${key}: ${compact(value)}`).join(", ");

    part("type").onchange = ({ target }) => setKeyword("type", target.value);
    part("description").oninput = ({ target }) => setKeyword("description", target.value && JSON.stringify(target.value));
    part("required").onchange = ({ target }) => edit((parts) => (parts.required = [...parts.required.filter((other) => other !== name), ...(target.checked ? [name] : [])]));
    const rename = (renamed) =>
      edit((parts) => {
        const isTaken = renamed !== name && parts.properties.has(renamed);
        element("builder-note").textContent = isTaken ? `There is already a parameter named ${renamed}.` : "";
        if (!renamed || isTaken) renamed = nameOnFocus;
        parts.properties = new Map([...parts.properties].map(([key, value]) => [key === name ? renamed : key, value]));
        parts.required = parts.required.map((other) => (other === name ? renamed : other));
        row.ariaLabel = name = renamed;
      });
    let nameOnFocus = name;
    part("name").onblur = ({ target }) => (target.value = nameOnFocus = name);
    part("name").oninput = ({ target }) => rename(target.value);
    part("remove").onclick = () => {
      edit((parts) => {
        parts.properties.delete(name);
        parts.required = parts.required.filter((other) => other !== name);
      });
      show();
      element("add-parameter").focus();
    };
    return row;
  }

  function show() {
    const isCustom = area.value.trim() !== "";
    const schema = readObject(isCustom ? area.value : (derived ?? EMPTY_SCHEMA));
    const required = readArray(schema?.get("required"))?.map(readString) ?? [];
    const properties = readObject(schema?.get("properties")) ?? [];
    rows.replaceChildren(...[...properties].map(([name, text]) => rowFor(name, text, required.includes(name))));
    rows.disabled = element("derive").hidden = !isCustom;
    element("customize").hidden = isCustom;
    element("add-parameter").hidden = !(isCustom && schema);
    element("builder-note").textContent = !schema ? "The schema is not a JSON object. Mend it under Schema." : isCustom ? "" : "These follow the definition above.";
  }

  element("customize").onclick = () => {
    setText(area, pretty(derived ?? EMPTY_SCHEMA));
    show();
    (rows.querySelector("input") ?? element("add-parameter")).focus();
  };
  element("derive").onclick = () => {
    if (!confirm("Drop your own schema?")) return;
    setText(area, "");
    show();
    element("customize").focus();
  };
  element("add-parameter").onclick = () => {
    edit(({ properties }) => {
      let number = properties.size + 1;
      while (properties.has(`parameter_${number}`)) number++;
      properties.set(`parameter_${number}`, '{"type":"string"}');
    });
    show();
    rows.lastElementChild.querySelector("input").select();
  };
  element("parameter-card").addEventListener("switched", show);
  show();

  return (schema) => {
    if (area.value.trim() || schema === derived) return;
    derived = schema;
    show();
  };
}
