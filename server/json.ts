const UNSAFE_IN_A_TERMINAL = /[\u007f-\u009f\u2028-\u202e\u2066-\u2069]/g

const base64Of = ({ buffer, byteOffset, byteLength }: ArrayBufferView) =>
  Buffer.from(buffer, byteOffset, byteLength).toString('base64')

function plain(value: unknown): unknown {
  if (typeof value === 'bigint' || value instanceof RegExp) return String(value)
  if (typeof value === 'number' && !Number.isFinite(value)) return String(value)
  if (value instanceof Map || value instanceof Set) return [...value]
  if (value instanceof ArrayBuffer) return { base64: base64Of(new Uint8Array(value)) }
  if (ArrayBuffer.isView(value)) return { base64: base64Of(value) }
  if (value instanceof Date || value instanceof URL) return value.toJSON()
  if (value instanceof Error)
    return Object.assign({ name: value.name, message: value.message, cause: value.cause }, value)
  return value
}

/**
 * JSON, on one line, for anything that a journal can hold. A bigint, RegExp or non-finite number becomes a string,
 * a Map or Set an array, and bytes `{ base64 }`.
 */
export function toJson(value: unknown): string {
  const json = JSON.stringify(value ?? null, function (this: Record<string, unknown>, key) {
    // The second argument has been through toJSON, which makes a Buffer a list of numbers.
    return plain(this[key])
  })
  return json.replace(UNSAFE_IN_A_TERMINAL, (char) => `\\u${char.charCodeAt(0).toString(16).padStart(4, '0')}`)
}
