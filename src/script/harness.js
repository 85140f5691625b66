// Compiles a script's body and calls it. A state field is parsed only when the script reads it, so that a script for
// one item does not pay for a long history.
(body, fieldNames, readField, readVariable, formatInTimeZone) => {
  const compiled = new Function("state", "item", "error", "run", `"use strict"; ${body}`);
  if (!fieldNames) return;

  // An integer that a double cannot hold is a BigInt. Large doubles are recorded, to tell them from rounded integers.
  const { parse, stringify, rawJSON } = JSON;
  const largeInputDoubles = new Set();
  const isLarge = (value) => typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  const restoreInteger = (value, source) => {
    if (!isLarge(value)) return value;
    if (/^-?\d+$/.test(source)) return BigInt(source);
    largeInputDoubles.add(value);
    return value;
  };
  JSON.parse = (text, reviver) => {
    // A reviver makes parsing several times slower.
    if (!/\d{16}|\d[eE]\+?\d+\s*(?:[,\]}]|$)/.test(text)) return parse(text, reviver);
    return parse(text, function (key, value, context) {
      const exact = restoreInteger(value, context.source);
      return typeof reviver === "function" ? reviver.call(this, key, exact, context) : exact;
    });
  };
  BigInt.prototype.toJSON = function () {
    return rawJSON(this.toString());
  };

  // QuickJS has no locale data, and would ignore these methods' `locales` and `options`.
  for (const [type, name, supportedCount] of [
    [Date, "toLocaleString", 0],
    [Date, "toLocaleDateString", 0],
    [Date, "toLocaleTimeString", 0],
    [Number, "toLocaleString", 0],
    [Object, "toLocaleString", 0],
    [Array, "toLocaleString", 0],
    [String, "toLocaleLowerCase", 0],
    [String, "toLocaleUpperCase", 0],
    [String, "localeCompare", 1],
  ]) {
    const method = name === "localeCompare" ? compareAlphabetically : type.prototype[name];
    type.prototype[name] = function (...parameters) {
      const unsupported = parameters.slice(supportedCount).filter((parameter) => parameter !== undefined);
      // Dates and strings are always formatted as in US English. Numbers would lack its thousands separators.
      const isUsEnglish = unsupported.length === 1 && ["en", "en-US"].includes(unsupported[0]);
      if (unsupported.length === 0 || (isUsEnglish && (type === Date || type === String))) {
        return method.apply(this, parameters);
      }
      const hint = type === Date ? "; use toZonedISOString(date, timeZone)" : "";
      throw new RangeError(`${name} does not support the locale or options ${stringify(unsupported)}${hint}`);
    };
  }
  globalThis.toZonedISOString = (date, timeZone) => formatInTimeZone(new Date(date).toISOString(), String(timeZone));

  // QuickJS compares code points, which sorts "Zoe" before "adam". This compares letters, then accents, then case.
  function compareAlphabetically(other) {
    const compare = (left, right) => (left > right) - (left < right);
    const left = String(this).normalize("NFD");
    const right = String(other).normalize("NFD");
    const getLetters = (text) => text.toLowerCase().replace(/[\u0300-\u036f]/g, "");
    return (
      compare(getLetters(left), getLetters(right)) ||
      compare(left.toLowerCase(), right.toLowerCase()) ||
      compare(right, left)
    );
  }

  // QuickJS enlarges its hash table of object shapes only when it meets a new prototype, which `JSON.parse` never
  // does, so records with varied keys would take quadratic time. The empty prototypes make room first.
  const parseJson = JSON.parse;
  const parseInput = (text) => {
    Array.from({ length: text.length >> 8 }, () => Object.create({}));
    return parseJson(text);
  };
  const state = {};
  const parsedFields = new Map();
  for (const name of fieldNames) {
    const get = () => {
      if (!parsedFields.has(name)) parsedFields.set(name, parseInput(readField(name)));
      return parsedFields.get(name);
    };
    Object.defineProperty(state, name, { enumerable: true, get });
  }

  const variables = ["item", "error", "run"].map((name) => parseInput(readVariable(name)));
  const result = compiled(Object.freeze(state), ...variables);
  return stringify(result, function (key, value) {
    if (value === null && this[key] instanceof Date) throw new TypeError("an invalid Date cannot be returned as JSON");
    if (typeof value === "object") {
      if (value instanceof Promise) throw new TypeError("a script cannot return a promise");
      const isLost = value instanceof Map || value instanceof Set || value instanceof RegExp || value instanceof Error;
      if (isLost) throw new TypeError(`${value} cannot be returned as JSON`);
    }
    if (typeof value !== "number") return value;
    if (!Number.isFinite(value)) throw new TypeError(`${value} cannot be returned as JSON`);
    if (!isLarge(value)) return value;
    if (Math.abs(value) <= 2 ** 64 && !largeInputDoubles.has(value)) {
      throw new RangeError(`${value} exceeds Number.MAX_SAFE_INTEGER and may have been rounded; use a BigInt`);
    }
    return rawJSON(value.toExponential());
  });
};
