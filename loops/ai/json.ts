import type { JSONValue } from 'ai'
import { isPlainObject } from '../../options.js'

function replace(this: Record<string, unknown>, key: string, value: unknown) {
  const original = this[key]
  if (original instanceof Uint8Array) return Buffer.from(original).toString('base64')
  return typeof value === 'bigint' ? value.toString() : value
}

/** A value as a provider would send it. The SDK refuses a stored conversation with anything else in a tool's result. */
export const toJson = (value: unknown): JSONValue => JSON.parse(JSON.stringify(value, replace) ?? 'null') as JSONValue

export const mapValues = <From, To>(object: Record<string, From>, map: (value: From, key: string) => To) =>
  Object.fromEntries(Object.entries(object).map(([key, value]) => [key, map(value, key)]))

/** A copy whose objects and arrays can be changed. Bytes are shared, as there may be many. */
export function mutableCopy<T>(value: T): T {
  if (Array.isArray(value)) return value.map(mutableCopy) as T
  return isPlainObject(value) ? (mapValues(value, mutableCopy) as T) : value
}

/** Providers report some errors as plain objects. */
export function messageOf(error: unknown): string {
  if (typeof error === 'string') return error
  const { message } = Object(error) as { message?: unknown }
  return typeof message === 'string' ? message : JSON.stringify(error)
}
