import type { SessionEvent } from '../index.js'
import { toJson } from './json.js'

const MAX_VALUE = 32 * 1024
const PREVIEW = 2000
const VALUE_FIELDS = ['input', 'output', 'value', 'data']

/** Stands for a large value, which is at `path` in the event at `seq`. */
export interface Clipped {
  readonly $clipped: { readonly seq: number; readonly path: readonly (string | number)[] }
  /** The characters of its text, or of its JSON. */
  readonly length: number
  readonly start: string
}

function clip(value: unknown, seq: number, ...path: (string | number)[]): unknown {
  const text = typeof value === 'string' ? value : toJson(value)
  // A user's value that has a `$clipped` key is clipped too, so that a client cannot mistake it for a real one.
  if (text.length <= MAX_VALUE && !Object.hasOwn(Object(value), '$clipped')) return value
  return { $clipped: { seq, path }, length: text.length, start: text.slice(0, PREVIEW) } satisfies Clipped
}

/** An event's JSON without its large values. It folds as the whole event does. */
export function toBriefJson(event: SessionEvent): string {
  const whole = toJson(event)
  if (whole.length <= MAX_VALUE && !whole.includes('$clipped')) return whole
  const brief: Record<string, unknown> = { ...event }
  for (const field of VALUE_FIELDS) if (brief[field] !== undefined) brief[field] = clip(brief[field], event.seq, field)
  if ('memory' in event && event.memory) {
    const add = event.memory.add.map((item, index) => clip(item, event.seq, 'memory', 'add', index))
    brief.memory = { ...event.memory, add }
  }
  return toJson(brief)
}
