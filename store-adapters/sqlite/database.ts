import { createRequire } from 'node:module'
import { join } from 'node:path'
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises'
import type * as Sqlite from '@photostructure/sqlite'
import { BelayError, hasCode, messageOf, StoreError } from '../../errors.js'
import type { Pages } from '../live.js'
import { Locks } from './locks.js'
import { Reserve } from './reserve.js'

// Requiring the package is quicker than importing it, and this is on the start-up path of every command.
const { DatabaseSync } = createRequire(import.meta.url)('@photostructure/sqlite') as typeof Sqlite

/** How long another process may hold the write lock before this one reports an outage. */
const BUSY_LIMIT_MS = 5000
/** The same, just after it has reported one, so that a caller who has given up unwinds quickly. */
const STILL_BUSY_LIMIT_MS = 250
/** With batches and records of at most 512 KiB, a page of rows is at most 32 MiB. */
export const PAGE_ROWS = 64
/** Each count of rows up to this has a statement of its own. */
const ROWS_PER_INSERT = 32

const SQLITE = { PERM: 3, BUSY: 5, READONLY: 8, CORRUPT: 11, FULL: 13, CANTOPEN: 14, PROTOCOL: 15, NOTADB: 26 }
/** SQLite reports a quota or a limit on file size as a failed write. */
const IOERR = { WRITE: 778, SHMSIZE: 4874 }
/** The library's `all` throws SQLite's message without its code. These are the ones that a query can meet. */
const CODE_OF_MESSAGE: Record<string, number> = {
  'database is locked': SQLITE.BUSY,
  'locking protocol': SQLITE.PROTOCOL,
  'database disk image is malformed': SQLITE.CORRUPT,
  'file is not a database': SQLITE.NOTADB,
}

/** An extended code has its primary code in the low byte, and matches either. */
function failedWith(error: unknown, ...codes: number[]): boolean {
  const code = (error as { errcode?: number }).errcode ?? CODE_OF_MESSAGE[messageOf(error)] ?? 0
  return codes.includes(code) || codes.includes(code & 0xff)
}

export const isBusy = (error: unknown) => failedWith(error, SQLITE.BUSY, SQLITE.PROTOCOL)
export const isFull = (error: unknown) =>
  failedWith(error, SQLITE.FULL, IOERR.WRITE, IOERR.SHMSIZE) || hasCode(error, 'ENOSPC', 'EDQUOT', 'EFBIG')

type Parameters = (string | number | Uint8Array | null)[]
type Write = { mayDraw: boolean; change(): unknown; resolve(result: never): void; reject(error: unknown): void }

/** One connection: statements prepared once, waits that leave the event loop free, and group commit. */
export class Database {
  // The library closes a connection only once its statements are garbage. An attached file can be let go at once.
  readonly #connection = new DatabaseSync(':memory:', { returnArrays: true })
  readonly #statements = new Map<string, Sqlite.StatementSyncInstance>()
  readonly #folder: string
  #waiting: Write[] = []
  #committing: Promise<void> | undefined
  #locks: Locks | undefined
  #attached = false
  #foundLockedAt = -Infinity
  readonly reserve: Reserve
  onCommit = () => {}

  constructor(folder: string) {
    this.#folder = folder
    this.reserve = new Reserve(join(folder, 'reserve'))
  }

  /** `prepare` checks the database and puts it in WAL mode. It may run more than once. */
  async open(file: string, prepare: () => void): Promise<void> {
    const locks = (this.#locks = new Locks(file))
    const attach = () => {
      this.run('ATTACH ? AS store', [file])
      this.#attached = true
      prepare()
    }
    const open = () => {
      try {
        locks.open(attach, this.#detach)
      } catch (error) {
        if (isBusy(error)) throw error
        // These first reads come before `Locks.read` can check them, so a failure counts only with writers kept out.
        locks.open(() => locks.write(attach), this.#detach)
      }
    }
    await this.read(() => this.#drawing(open))
  }

  /** Runs `action`, and again with more of the reserve for as long as it lacks room. */
  #drawing<T>(action: () => T): T {
    for (;;) {
      try {
        return action()
      } catch (error) {
        if (!isFull(error) || !this.reserve.draw()) throw error
      }
    }
  }

  #detach = () => {
    if (this.#attached) this.exec('DETACH store')
    this.#attached = false
  }

  get #locked(): Locks {
    if (!this.#locks) throw new Error('the database is not open')
    return this.#locks
  }

  exec(sql: string): void {
    this.#connection.exec(sql)
  }

  /** Returns how many rows changed. */
  run(sql: string, parameters: Parameters = []): number {
    return Number(this.#prepared(sql).run(...parameters).changes)
  }

  /** `values` are those of whole rows, one row after the other. */
  insert(table: string, columns: number, values: Parameters): void {
    const row = `(${'?,'.repeat(columns - 1)}?)`
    for (let from = 0; from < values.length; from += columns * ROWS_PER_INSERT) {
      const some = values.slice(from, from + columns * ROWS_PER_INSERT)
      this.run(`INSERT INTO ${table} VALUES ${`${row},`.repeat(some.length / columns - 1)}${row}`, some)
    }
  }

  get<Row extends unknown[]>(sql: string, parameters: Parameters = []): Row | undefined {
    return this.#locked.read(() => this.#prepared(sql).get(...parameters)) as Row | undefined
  }

  all<Row extends unknown[]>(sql: string, parameters: Parameters = []): Row[] {
    return this.#locked.read(() => this.#prepared(sql).all(...parameters)) as Row[]
  }

  /** Runs `look`, again and again while the database is busy. SQLite's own wait would block the event loop. */
  async read<T>(look: () => T): Promise<T> {
    for (let until: number | undefined; ; await sleep(1)) {
      try {
        return look()
      } catch (error) {
        if (!isBusy(error)) throw this.explain(error)
        const now = performance.now()
        until ??= now + (now - this.#foundLockedAt < BUSY_LIMIT_MS ? STILL_BUSY_LIMIT_MS : BUSY_LIMIT_MS)
        if (now < until) continue
        this.#foundLockedAt = now
        throw this.explain(error)
      }
    }
  }

  /** Pages through a query whose last parameter, and first column, is the position. */
  pages<Row extends unknown[], T>(sql: string, parameters: Parameters, present: (row: Row) => T): Pages<T, Row[0]> {
    const query = `${sql} LIMIT ${PAGE_ROWS}`
    return {
      page: async (at) => {
        const rows = await this.read(() => this.all<Row>(query, [...parameters, at as number]))
        return pageOf(rows.map(present), rows.at(-1)?.[0] ?? at)
      },
    }
  }

  /** Runs `change` in one transaction with every other write of this tick, and resolves once that is on disk. */
  write<T>(change: () => T, mayDraw = this.reserve.isAllowed): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      this.#waiting.push({ mayDraw, change, resolve, reject })
      this.#committing ??= nextTurn().then(() => this.#commit())
    })
  }

  /** A write that makes room, and so may draw on the reserve. */
  remove<T>(change: () => T): Promise<T> {
    return this.write(change, true)
  }

  async #commit() {
    let writes: Write[] = []
    const commitAll = () => this.transaction(() => writes.map((write) => write.change()))
    const commitWhatFits = () => {
      try {
        if (!writes.every(({ mayDraw }) => mayDraw)) this.reserve.refill()
        return commitAll()
      } catch (error) {
        if (!isFull(error)) throw error
        for (const write of writes) if (!write.mayDraw) write.reject(this.explain(error))
        writes = writes.filter(({ mayDraw }) => mayDraw)
        return writes.length > 0 ? this.#drawing(commitAll) : []
      }
    }
    try {
      const results = await this.read(() => {
        writes = writes.concat(this.#waiting)
        this.#waiting = []
        return this.#locked.write(commitWhatFits)
      })
      this.#foundLockedAt = -Infinity
      for (const [index, write] of writes.entries()) write.resolve(results[index] as never)
      this.onCommit()
    } catch (error) {
      for (const write of writes) write.reject(error)
    }
    this.#committing = this.#waiting.length > 0 ? nextTurn().then(() => this.#commit()) : undefined
  }

  transaction<T>(change: () => T): T {
    return this.#locked.write(() => {
      this.run('BEGIN IMMEDIATE')
      try {
        const result = change()
        this.exec('COMMIT')
        return result
      } catch (error) {
        if (this.#connection.isTransaction) this.exec('ROLLBACK')
        throw error
      }
    })
  }

  /** Reads the whole database, and fails as `damaged` unless its pages fit together. */
  async check(): Promise<void> {
    const [found] = await this.read(() => this.get('PRAGMA store.integrity_check(1)') as [string])
    if (found !== 'ok') throw this.explain(Object.assign(new Error(found), { errcode: SQLITE.CORRUPT }))
  }

  /** Moves the WAL into the database, and empties it. Returns false if another connection is in the way. */
  checkpoint(): boolean {
    try {
      const checkpoint = () => this.get('PRAGMA store.wal_checkpoint(TRUNCATE)')
      return this.#locked.write(() => this.#drawing(checkpoint))?.[0] === 0
    } catch (error) {
      if (isBusy(error)) return false
      throw error
    }
  }

  async close(): Promise<void> {
    while (this.#committing) await this.#committing
    const locks = this.#locks
    this.#locks = undefined
    locks?.close(this.#detach)
    this.#statements.clear()
    try {
      if (this.reserve.isOwed) this.reserve.refill()
    } catch {
      // It has taken back what room there is, and the next write sees to the rest.
    }
  }

  explain = (cause: unknown): BelayError => {
    if (cause instanceof BelayError) return cause
    const error = (kind: StoreError['kind'], what: string, next: string) =>
      new StoreError(kind, `The store at ${this.#folder} ${what} (${messageOf(cause)}). ${next}`, { cause })
    if (isFull(cause)) {
      return error('store_full', 'has no room to grow', 'Free some disk space, or remove sessions and run gc.')
    }
    if (failedWith(cause, SQLITE.CORRUPT, SQLITE.NOTADB)) {
      return error('damaged', 'is damaged', 'Restore its folder from a backup.')
    }
    if (
      failedWith(cause, SQLITE.PERM, SQLITE.READONLY, SQLITE.CANTOPEN) ||
      hasCode(cause, 'EACCES', 'EPERM', 'EROFS')
    ) {
      return error('store_refused', 'cannot be written', 'Check who owns its folder, or choose another.')
    }
    if (failedWith(cause, SQLITE.BUSY)) {
      const pid = this.#locks?.holder
      if (!pid) return error('store_unavailable', 'is locked', 'Look for a stopped process that has it open.')
      const next = `If that process is stopped, continue it with "kill -CONT ${pid}", or end it.`
      return error('store_unavailable', `is locked by pid ${pid}`, next)
    }
    return error('store_unavailable', 'failed', 'Check its disk, then try again.')
  }

  #prepared(sql: string) {
    let statement = this.#statements.get(sql)
    if (!statement) {
      statement = this.#connection.prepare(sql)
      this.#statements.set(sql, statement)
    }
    return statement
  }
}

/** Lets the event loop turn before a page that has more behind it. */
export async function pageOf<T, At>(items: T[], next: At) {
  const done = items.length < PAGE_ROWS
  if (!done) await nextTurn()
  return { items, next, done }
}

export const bytesOf = (blob: Uint8Array): Buffer => Buffer.from(blob.buffer, blob.byteOffset, blob.length)
