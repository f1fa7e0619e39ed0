import type { SessionEvent } from 'belay/events'
import type { Clipped } from 'belay/http'
import { safe, shortRef } from '../text.js'

const PREVIEW = 160

export const isClipped = (value: unknown): value is Clipped => Object.hasOwn(Object(value), '$clipped')

/** The start of any value, on one line. */
export function preview(value: unknown): string {
  const text = isClipped(value) ? value.start : typeof value === 'string' ? value : (JSON.stringify(value) ?? '')
  return safe(text.slice(0, PREVIEW).replaceAll(/\s+/g, ' ')) + (text.length > PREVIEW ? '…' : '')
}

const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: 'medium', hourCycle: 'h23' })
const dayAndTime = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'medium', hourCycle: 'h23' })
export const clock = (at: number) => timeOfDay.format(at)
/** A deadline can lie beyond the last date there is. */
export const fullTime = (at: number) => (Number.isNaN(new Date(at).getTime()) ? 'never' : dayAndTime.format(at))

/** What tells an event from others of its type. */
export function gistOf(event: SessionEvent): string {
  if (event.type === 'turn.emitted') return `${safe(event.name)}: ${preview(event.data)}`
  if (event.type === 'session.entered') return event.state
  if ('name' in event) return preview(event.name)
  if ('ref' in event) return `${event.cause} ${shortRef(event.ref)}`
  if ('error' in event) return preview(event.error?.message)
  const { input, output, value, loop } = event as Record<string, unknown>
  return preview(input ?? output ?? value ?? loop)
}
