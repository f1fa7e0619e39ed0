import assert from 'node:assert/strict'
import { collect } from '../../async/iterables.js'
import { handled } from '../../async/waiting.js'
import type { Batch, StoreAdapter } from '../port.js'

/** Two handles on one store, and a signal that aborts when the check is over. */
export type Checks = Record<
  string,
  (given: { store: StoreAdapter; other: StoreAdapter; signal: AbortSignal }) => Promise<void>
>

export const bytes = (text: string) => Buffer.from(text)
export const text = (value: Uint8Array | undefined) => value && Buffer.from(value).toString()
export const count = (length: number) => Array.from({ length }, (_, index) => index + 1)
export const batch = (first: number, last = first, content = `${first}-${last}`): Batch => ({
  first,
  last,
  incarnation: 1,
  bytes: bytes(content),
})

export async function collectPages(pages: AsyncIterable<readonly Batch[]>): Promise<Batch[]> {
  const all = await collect(pages)
  assert.ok(!all.some((page) => page.length === 0), 'a page is empty')
  return all.flat()
}

/** Starts to read at once. `take` waits for the next items, and `end` checks that there are no more. */
export function reader<T>(items: AsyncIterable<T>) {
  const iterator = items[Symbol.asyncIterator]()
  const ask = () => handled(iterator.next())
  let next = ask()
  return {
    async take(wanted = 1): Promise<T[]> {
      const taken: T[] = []
      for (; taken.length < wanted; next = ask()) {
        const { done, value } = await next
        assert.ok(!done, 'a live iterable ended too soon')
        taken.push(value)
      }
      return taken
    },
    end: async () => assert.equal((await next).done, true),
  }
}

/** Names that a store might confuse: by case, as a prefix of one another, or by length. */
export const AWKWARD_NAMES = [
  'n/a',
  'n/A',
  'n/a/b',
  'n/a_b',
  'n/a-b',
  'n/-',
  `n/${'x'.repeat(398)}`,
  `n${'/y'.repeat(199)}`,
]
