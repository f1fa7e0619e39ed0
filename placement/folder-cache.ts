import { readdir, realpath } from 'node:fs/promises'
import { join } from 'node:path'

const EVICTIONS_AT_ONCE = 8

/** Keeps the folders of the sessions that slept most recently, so that those wake fast, and removes the rest. */
export class FolderCache {
  /** Oldest first. */
  private roots = new Set<string>()
  private readonly evictions = new Set<Promise<void>>()
  private isStopped = false

  /** `evict` must not reject. A folder that it leaves, such as one whose session has just woken, is forgotten. */
  constructor(
    private readonly limit: number,
    private readonly evict: (root: string) => Promise<void>,
    private readonly onEvicted: () => void,
  ) {}

  /** How many folders past the limit are still on disk. */
  get excess(): number {
    return Math.max(this.roots.size - this.limit, 0) + this.evictions.size
  }

  /** Counts in what earlier processes left. */
  async adopt(dir: string): Promise<void> {
    const real = await realpath(dir)
    this.roots = new Set([...(await readdir(real)).map((name) => join(real, name)), ...this.roots])
    this.trim()
  }

  keep(root: string): void {
    this.roots.delete(root)
    this.roots.add(root)
    this.trim()
  }

  take(root: string): void {
    this.roots.delete(root)
  }

  async stop(): Promise<void> {
    this.isStopped = true
    await Promise.all(this.evictions)
  }

  private trim() {
    for (const oldest of this.roots) {
      if (this.isStopped || this.roots.size <= this.limit || this.evictions.size >= EVICTIONS_AT_ONCE) return
      this.roots.delete(oldest)
      const eviction: Promise<void> = this.evict(oldest).then(() => {
        this.evictions.delete(eviction)
        this.trim()
        this.onEvicted()
      })
      this.evictions.add(eviction)
    }
  }
}
