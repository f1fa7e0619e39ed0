import type { MemoryChange } from '../../events/types.js'
import { copyValue } from '../../events/value.js'

export function freeze<T>(value: T): T {
  if (typeof value !== 'object' || Object.isFrozen(value) || ArrayBuffer.isView(value)) return value
  for (const inner of Object.values(value as object)) freeze(inner)
  return Object.freeze(value)
}

/** A session's memory as one turn sees it: what it began with, and its changes so far. */
export class TurnMemory {
  private keep: number
  private add: unknown[] = []
  private shown: readonly unknown[] | undefined

  constructor(private readonly before: readonly unknown[]) {
    this.keep = before.length
  }

  /** Frozen, because an item changed in place would differ from the journal's. */
  get items(): readonly unknown[] {
    return (this.shown ??= freeze(this.keep > 0 ? this.before.concat(this.add) : [...this.add]))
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
