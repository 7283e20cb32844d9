// Edits a structured value as fields and tables. `valueFrom` in schema.js reads the draft that it makes.
import { useState } from "../../vendor/preact.js";
import { asText, isRecord } from "../format.js";
import { Field, html, Pager, Select, Table } from "../ui.js";
import { fieldOf } from "./content.js";
import { fieldsOf, JSON_TEXT, NUMBER, shapeOf } from "./schema.js";

const ROWS = 25;
const MOST_COLUMNS = 8;
const MOST_LINES = 20;
const isCompound = ({ type }) => type === "object" || type === "array";
const withField = (record, name, part) => ({ ...(isRecord(record) && record), [name]: part });

export const Form = ({ schema, ...rest }) => html`<${Part} schema=${schema} root=${schema} isRequired isRoot ...${rest} />`;

function Part({ schema, root, value, label, isRequired, isRoot, onChange }) {
  const shape = shapeOf(schema, value, root);
  const passed = { shape, root, value, label, onChange };
  if (!isCompound(shape)) {
    const isOptional = !isRequired && !shape.isNeeded && value === undefined;
    return html`<${Field} label=${isOptional ? `${label} (optional)` : label} hint=${shape.description}>
      <${Control} shape=${shape} value=${value} onChange=${onChange} />
    <//>`;
  }
  // A record that may be left out is not drawn until it is asked for, since it may contain its own kind.
  const isAbsent = shape.type === "object" && value == null && (!isRequired || shape.isNullable);
  if (isRoot && shape.type === "object") return html`<${Fields} ...${passed} />`;
  return html`<fieldset class="group"><legend>${label}</legend>
    ${shape.description && html`<small>${shape.description}</small>`}
    ${isAbsent ? html`<button type="button" onClick=${() => onChange({})}>Add ${label.toLowerCase()}</button>`
      : html`<${shape.type === "object" ? Fields : Rows} ...${passed} />`}
    ${!isAbsent && shape.type === "object" && shape.isNullable &&
      html`<button type="button" onClick=${() => onChange(null)}>Remove ${label.toLowerCase()}</button>`}
  </fieldset>`;
}

const Fields = ({ shape, root, value, onChange }) => html`<div class="stack">${fieldsOf(shape, value).map(({ name, ...field }) =>
  html`<${Part} key=${name} ...${field} root=${root} value=${fieldOf(value, name)} onChange=${(part) => onChange(withField(value, name, part))} />`)}
</div>`;

function Rows({ shape, root, value, label, onChange }) {
  const items = value ?? [];
  const [chosen, setOffset] = useState(0);
  const offset = chosen < items.length ? chosen : 0;
  const shown = [...items.keys()].slice(offset, offset + ROWS);
  const remove = (index) =>
    html`<button type="button" aria-label="Remove row ${index + 1} of ${label}" onClick=${() => onChange(items.toSpliced(index, 1))}>Remove</button>`;
  const add = () => {
    onChange([...items, shapeOf(shape.items, undefined, root).type === "object" ? {} : null]);
    setOffset(items.length - (items.length % ROWS));
  };
  const row = shapeOf(shape.items, undefined, root);
  const fields = row.type === "object" && items.every(isRecord) ? fieldsOf(row, Object.assign({}, ...items)) : [];
  const cellShape = (field, index) => shapeOf(field.schema, fieldOf(items[index], field.name), root);
  const isTable = fields.length > 0 && fields.length <= MOST_COLUMNS && shown.every((index) => !fields.some((field) => isCompound(cellShape(field, index))));
  const columns = fields.map((field) => [field.label, (index) => html`<${Control} shape=${cellShape(field, index)}
    aria-label="${field.label}, row ${index + 1}" value=${fieldOf(items[index], field.name)}
    onChange=${(part) => onChange(items.with(index, withField(items[index], field.name, part)))} />`, "cell"]);
  return html`
    ${isTable ? shown.length > 0 && html`<${Table} label=${label} columns=${[...columns, ["Row", remove]]} rows=${shown} stacks />`
      : shown.map((index) => html`<div class="entry">
        <${Part} schema=${shape.items} root=${root} value=${items[index]} label="${label}, row ${index + 1}" isRequired
          onChange=${(item) => onChange(items.with(index, item ?? null))} />${remove(index)}
      </div>`)}
    <${Pager} offset=${offset} step=${ROWS} total=${items.length} onChange=${setOffset} />
    <button type="button" aria-label="Add a row to ${label}" onClick=${add}>Add a row</button>`;
}

function Control({ shape, value, onChange, ...attributes }) {
  const cleared = shape.isNullable ? null : shape.type === "string" && !shape.enum && "default" in shape ? "" : undefined;
  const choices = shape.enum ?? (shape.type === "boolean" ? [true, false] : "const" in shape && [shape.const]);
  if (choices) {
    const options = choices.map((choice) => [JSON.stringify(choice), typeof choice === "boolean" ? (choice ? "Yes" : "No") : asText(choice)]);
    return html`<${Select} value=${JSON.stringify((value === undefined ? shape.default : value) ?? undefined)} options=${[["", "Choose…"], ...options]}
      onChange=${(text) => onChange(text ? JSON.parse(text) : cleared)} ...${attributes} />`;
  }
  const key = { number: NUMBER, integer: NUMBER, json: JSON_TEXT }[shape.type];
  const field = {
    ...attributes,
    value: (key && fieldOf(value, key)) ?? (value == null ? "" : asText(value)),
    placeholder: value === undefined && shape.default != null ? asText(shape.default) : "",
    onInput: ({ target: { value: text } }) => onChange(text ? (key ? { [key]: text } : text) : cleared),
  };
  if (key === NUMBER) return html`<input inputmode="decimal" autocomplete="off" ...${field} />`;
  if (shape.format === "date") return html`<input type="date" ...${field} />`;
  return html`<textarea rows=${Math.min(field.value.split("\n").length, MOST_LINES)} class=${key && "code"} ...${field} />`;
}
