import { setTimeout as sleep } from 'node:timers/promises'
import * as assert from 'uvu/assert'

/** A promise with its own `open`, to order a race by hand. */
export function gate() {
  let open
  const opened = new Promise((resolve) => (open = resolve))
  return Object.assign(opened, { open })
}

export const never = () => new Promise(() => {})

export async function collect(iterable) {
  const items = []
  for await (const item of iterable) items.push(item)
  return items
}

/** The first truthy result of `look`. The deadline only turns a hang into a failure. */
export async function until(look, seconds = 60) {
  for (const deadline = Date.now() + seconds * 1000; Date.now() < deadline; await sleep(10)) {
    const found = await look()
    if (found) return found
  }
  throw new Error(`Still waiting for ${look}`)
}

/** Asserts that a promise rejects with this `kind`, and returns the error. */
export async function rejects(promise, kind) {
  const error = await Promise.resolve(promise).then(
    () => assert.unreachable(`expected ${kind}, but it resolved`),
    (error) => error,
  )
  assert.is(error.kind, kind, `expected ${kind}, got ${error.stack}`)
  return error
}
