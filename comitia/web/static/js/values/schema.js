// Reads a JSON Schema for a form, and turns what was typed into the value to send.
import { parseJson } from "../api.js";
import { isRecord, words } from "../format.js";
import { fieldOf } from "./content.js";

// A draft is the value itself, so what nobody touched is sent as it came. A number or a piece of JSON that is
// being typed stands in it as its text, under one of these keys, which no stored value can have.
export const [NUMBER, JSON_TEXT] = ["\0number", "\0json"];

function typeOf(value) {
  if (value == null || fieldOf(value, JSON_TEXT) !== undefined) return undefined;
  if (fieldOf(value, NUMBER) !== undefined || JSON.isRawJSON?.(value)) return "number";
  return Array.isArray(value) ? "array" : typeof value;
}

function resolved(schema, root) {
  const target = schema?.$ref?.split("/").slice(1).reduce(fieldOf, root);
  return { ...target, ...(isRecord(schema) && schema) };
}

/** Says what a place in a form holds: its schema, with one `type`, and `isNullable`. Without one, its value tells. */
export function shapeOf(given, value, root) {
  const schema = resolved(given, root);
  const branches = (schema.anyOf ?? schema.oneOf ?? [schema.type].flat().map((type) => ({ type }))).map((each) => resolved(each, root));
  const real = branches.filter(({ type }) => type !== "null");
  const fitting = real.filter(({ type }) => type?.replace?.("integer", "number") === typeOf(value));
  const [branch, rival] = real.length === 1 ? real : fitting;
  const shape = { ...schema, ...(!rival && branch), ...(schema.title && { title: schema.title }), isNullable: real.length < branches.length };
  if (fieldOf(value, JSON_TEXT) !== undefined) return { ...shape, type: "json" };
  const type = typeof shape.type === "string" ? shape.type : (typeOf(value) ?? (shape.properties && "object"));
  const isFree = type === "object" && !Object.keys({ ...shape.properties, ...value }).length;
  return { ...shape, type: isFree ? "json" : (type ?? (real.length > 1 ? "json" : "string")) };
}

/** Makes a schema from an example, so that a field that is cleared or filled, or a row that is added, keeps its kind. */
export const schemaLike = (value) => schemaOfAll([value], true);

function schemaOfAll(values, isAlwaysThere) {
  const present = values.filter((value) => value !== null);
  const [type, rival] = new Set(present.map(typeOf));
  if (!type) return { isUnknown: true, description: values.length ? "Digits alone are sent as a number." : undefined };
  if (rival) return {};
  const schema = { type: present.length < values.length ? [type, "null"] : type };
  if (type === "array") return { ...schema, items: schemaOfAll(present.flat(), true) };
  if (type !== "object") return { ...schema, ...(isAlwaysThere && (type === "string" ? { default: "" } : { isNeeded: true })) };
  const properties = [...new Set(present.flatMap(Object.keys))].map((name) => {
    const parts = present.filter((record) => Object.hasOwn(record, name)).map((record) => record[name]);
    return [name, schemaOfAll(parts, parts.length === present.length)];
  });
  return { ...schema, properties: Object.fromEntries(properties) };
}

/** Lists a record's fields: those that its schema names, then any others that it has. */
export const fieldsOf = (shape, value) => [...new Set([...Object.keys(shape.properties ?? {}), ...Object.keys(isRecord(value) ? value : {})])]
  .map((name) => ({
    name,
    schema: fieldOf(shape.properties, name) ?? shape.additionalProperties,
    label: words(name),
    isRequired: shape.required?.includes(name) ?? false,
  }));

function numberFrom(text, shape, where) {
  const isWhole = shape.type === "integer";
  const digits = text.trim().replace(/^\+/, "").replace(/^(-?)\./, "$10.").replace(/^(-?)0+(?=\d)/, "$1");
  if (!(isWhole ? /^-?\d+$/ : /^-?\d+(\.\d+)?(e[+-]?\d{1,2})?$/i).test(digits)) {
    throw new Error(`${where} must be ${isWhole ? "a whole number, such as 12" : "a number, such as 12 or 12.5"}.`);
  }
  const number = Number(digits);
  const bounds = [["at least", shape.minimum, number < shape.minimum], ["at most", shape.maximum, number > shape.maximum],
    ["more than", shape.exclusiveMinimum, number <= shape.exclusiveMinimum], ["less than", shape.exclusiveMaximum, number >= shape.exclusiveMaximum]];
  for (const [relation, bound, isBroken] of bounds) if (isBroken) throw new Error(`${where} must be ${relation} ${bound}.`);
  return parseJson(digits);
}

export function jsonFrom(text, where) {
  try {
    return parseJson(text);
  } catch (error) {
    const place = error.message.match(/line \d+ column \d+/)?.[0];
    throw new Error(`${where} cannot be read as JSON${place ? `, at ${place}` : ""}. Check its quotes, commas and brackets.`);
  }
}

const leavesOf = (value) => (isRecord(value) || Array.isArray(value) ? Object.values(value).flatMap(leavesOf) : [value]);

/** Nobody can see a space or a line break around one line, and it would make `acme` another customer. */
function trimmed(text) {
  const line = text.trim();
  return line === text || line.includes("\n") ? text : line || undefined;
}

/** Returns the value that a draft of `original` stands for, or throws an error that names the field in plain words. */
export function valueFrom(schema, draft, label, original) {
  const untouched = new Set(leavesOf(original));
  function read(given, part, path, isRequired) {
    const shape = shapeOf(given, part, schema);
    const isTyped = typeof part === "string" && !untouched.has(part) && !shape.enum && !("const" in shape);
    const value = isTyped ? trimmed(part) : part;
    const where = words(path.join(", ") || label);
    if (fieldOf(value, JSON_TEXT) !== undefined) return jsonFrom(value[JSON_TEXT], where);
    if (fieldOf(value, NUMBER) !== undefined) return numberFrom(value[NUMBER], shape, where);
    if (shape.isUnknown && typeof value === "string" && /^-?(0|[1-9]\d*)(\.\d+)?$/.test(value)) return parseJson(value);
    if (value === null && (shape.isNullable || !given?.type)) return null;
    // A tool takes a missing argument to mean "as it was", so a field that was cleared is given its default.
    if (value === undefined && !isRequired && !shape.isNeeded) return shape.default;
    if (shape.type === "array") return (value ?? []).map((item, index) => read(shape.items, item, [...path, `row ${index + 1}`], true));
    if (shape.type === "object") {
      const parts = fieldsOf(shape, value).map((field) =>
        [field.name, read(field.schema, fieldOf(value, field.name), [...path, field.label.toLowerCase()], field.isRequired)]);
      return Object.fromEntries(parts.filter(([, part]) => part !== undefined));
    }
    if (value == null && !shape.isNullable) throw new Error(`${where} is empty. Fill it in.`);
    return value ?? null;
  }
  return read(schema, draft, [], true);
}
