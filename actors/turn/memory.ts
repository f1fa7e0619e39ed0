import type { MemoryChange } from '../../events/types.js'
import { copyValue } from '../../events/value.js'

const UNFREEZABLE = [Map, Set, Date, URL, RegExp, ArrayBuffer]
/** Values that are, or that hold, something which JavaScript cannot freeze. */
const changeable = new WeakSet<object>()
const isChangeable = (value: unknown) => changeable.has(value as object)

export function freeze<T>(value: T): T {
  if (typeof value !== 'object' || value === null || Object.isFrozen(value)) return value
  if (ArrayBuffer.isView(value) || UNFREEZABLE.some((type) => value instanceof type)) {
    changeable.add(value)
    return value
  }
  for (const inner of Object.values(value)) if (isChangeable(freeze(inner))) changeable.add(value)
  return Object.freeze(value)
}

/** A session's memory as one turn sees it: what it began with, and its changes so far. */
export class TurnMemory {
  private keep: number
  private add: unknown[] = []
  private readonly copies = new Map<unknown, unknown>()
  private shown: readonly unknown[] | undefined

  constructor(private readonly before: readonly unknown[]) {
    this.keep = before.length
  }

  /** Frozen, or else copied, because an item changed in place would differ from the journal's. */
  get items(): readonly unknown[] {
    if (this.shown) return this.shown
    const items = freeze(this.keep > 0 ? this.before.concat(this.add) : [...this.add])
    return (this.shown = isChangeable(items) ? freeze(items.map(this.guard)) : items)
  }

  private readonly guard = (item: unknown) => {
    if (!isChangeable(item)) return item
    if (!this.copies.has(item)) this.copies.set(item, copyValue(item))
    return this.copies.get(item)
  }

  get change(): MemoryChange | undefined {
    const { keep, add } = this
    return add.length > 0 || keep < this.before.length ? { keep, add: [...add] } : undefined
  }

  remember(items: readonly unknown[]): void {
    for (const item of items.map((item) => copyValue(item, 'item to remember'))) this.add.push(item)
    this.shown = undefined
  }

  forget(): void {
    this.keep = 0
    this.add = []
    this.shown = undefined
  }
}
