// JSON with every digit kept. A header may be any 64-bit integer, and a Number has only 53 bits.

const STRING_OR_NUMBER = /"[^"\\]*(?:\\.[^"\\]*)*"|-?\d[\d.eE+-]*/g;
const MARK = `${crypto.getRandomValues(new Uint32Array(4))}:`;

/** JSON that is written as it stands. */
export class Verbatim {
  constructor(text) {
    this.text = text;
  }
}

/** An integer that a Number would round becomes a BigInt. */
export function parse(text) {
  const isLarge = (token) => /^-?\d{16,}$/.test(token) && !Number.isSafeInteger(Number(token));
  const marked = text.replace(STRING_OR_NUMBER, (token) => (isLarge(token) ? `"${MARK}${token}"` : token));
  return JSON.parse(marked, (_, value) =>
    typeof value === "string" && value.startsWith(MARK) ? BigInt(value.slice(MARK.length)) : value,
  );
}

export function stringify(value) {
  if (value instanceof Verbatim) return value.text;
  if (typeof value === "bigint") return String(value);
  if (Array.isArray(value)) return `[${value.map(stringify)}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value);
  const entries = Object.entries(value).filter(([, item]) => item !== undefined);
  return `{${entries.map(([name, item]) => `${JSON.stringify(name)}:${stringify(item)}`)}}`;
}

export const asText = (value) => (typeof value === "string" ? value : stringify(value));
