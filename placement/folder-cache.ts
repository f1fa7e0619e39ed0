import { readdir, realpath } from 'node:fs/promises'
import { join } from 'node:path'

/** Keeps the folders of the sessions that slept most recently, so that those wake fast, and removes the rest. */
export class FolderCache {
  /** Oldest first. */
  private roots = new Set<string>()
  private trimming: Promise<void> | undefined
  private isStopped = false

  constructor(
    private readonly limit: number,
    private readonly evict: (root: string) => Promise<void>,
  ) {}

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
    await this.trimming
  }

  private trim() {
    const [oldest] = this.roots
    if (this.trimming || this.isStopped || !oldest || this.roots.size <= this.limit) return
    this.roots.delete(oldest)
    // A folder that cannot be saved, or whose session has just woken, stays.
    this.trimming = this.evict(oldest)
      .catch(() => {})
      .then(() => {
        this.trimming = undefined
        this.trim()
      })
  }
}
