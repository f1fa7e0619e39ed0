import { setTimeout as sleep } from 'node:timers/promises'
import * as assert from 'uvu/assert'

/** Milliseconds that a test waits for anything. Only a hang takes so long, however slow or busy the machine is. */
export const PATIENCE = Number(process.env.SECONDS_OF_PATIENCE ?? 300) * 1000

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

export const collectPages = async (pages) => (await collect(pages)).flat()

/** The first truthy result of `look`. */
export async function until(look, ms = PATIENCE) {
  // By the one clock that no test stops or sets.
  for (const deadline = process.uptime() + ms / 1000; process.uptime() < deadline; await sleep(10)) {
    const found = await look()
    if (found) return found
  }
  throw new Error(`Still waiting for ${look}`)
}

/** The result of `action`, which is tried again for as long as its store is unavailable. */
export async function withRetry(action) {
  for (const deadline = Date.now() + PATIENCE; ; await sleep(20)) {
    try {
      return await action()
    } catch (error) {
      if (error.kind !== 'store_unavailable' || Date.now() > deadline) throw error
    }
  }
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
