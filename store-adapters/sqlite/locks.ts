import { closeSync, openSync, readSync } from 'node:fs'
import { pidLocking, setLabel, setLock } from '../file-lock.js'

// SQLite keeps processes apart with POSIX locks, and a process loses all of those on a file when any of its threads
// closes any descriptor of it, as reading or copying the store does. Others would then delete the WAL, or write at the
// same time. So each of SQLite's locks is backed here by something that a close does not affect.
// The offsets are those of https://sqlite.org/walformat.html.

/** Bytes of the database. SQLite locks only `inUse`, and deletes the WAL at a close if nobody else shares that one. */
const DATABASE = { openingOrClosing: 0, writing: 1, holder: 2, inUse: 0x40000002 }
/** Bytes of the WAL's index, the -shm file. SQLite empties that at an open if nobody shares a lock on `inUse`. */
const INDEX = { lastFrame: 16, salt: 32, headerCopy: 48, writing: 120, inUse: 128, checkpointedTo: 128, length: 132 }

/** SQLite's own words, so that callers wait for these locks as they do for its. */
const busy = () => new Error('database is locked')

/** The locks of one connection. None is waited for, and no exclusive one is held beyond the call that takes it. */
export class Locks {
  readonly #file: string
  readonly #database: number
  #index: number | undefined
  #isWriting = false
  readonly #before = Buffer.alloc(INDEX.length)
  readonly #after = Buffer.alloc(INDEX.length)

  constructor(file: string) {
    this.#file = file
    this.#database = openSync(file, 'r+')
  }

  /** Runs `attach`, which must read in WAL mode, and keeps the WAL and its index in place from then until `close`. */
  open(attach: () => void, detach: () => void): void {
    this.#holding(DATABASE.openingOrClosing, () => {
      try {
        attach()
        if (!setLock(this.#database, DATABASE.inUse, 'shared')) throw busy()
        this.#index = openSync(`${this.#file}-shm`, 'r')
        if (!setLock(this.#index, INDEX.inUse, 'shared')) throw busy()
      } catch (error) {
        // A store that is refused keeps its WAL.
        setLock(this.#database, DATABASE.inUse, 'shared')
        detach()
        this.#release()
        throw error
      }
    })
  }

  /** For whatever writes or checkpoints. */
  write<T>(change: () => T): T {
    if (this.#isWriting) return change()
    this.#isWriting = true
    try {
      return this.#holding(DATABASE.writing, change)
    } finally {
      this.#isWriting = false
    }
  }

  /**
   * A reader's lock stops checkpoints from overwriting the pages that it reads. One that could not be lost would make
   * readers wait for writers, so instead a query runs again if its pages may have been overwritten.
   */
  read<T>(query: () => T): T {
    const index = this.#index
    if (index === undefined || this.#isWriting) return query()
    for (;;) {
      readSync(index, this.#before, 0, INDEX.length, 0)
      // A writer died or is halfway through the header. SQLite would rebuild the index, which is a write.
      if (isTorn(this.#before)) return this.write(query)
      try {
        const result = query()
        if (!this.#wasOverwritten(index)) return result
      } catch (error) {
        if (!this.#wasOverwritten(index)) throw error
      }
    }
  }

  /** Lets `detach` checkpoint and delete the WAL only while nobody can be opening it. Otherwise the WAL stays. */
  close(detach: () => void): void {
    try {
      if (setLock(this.#database, DATABASE.openingOrClosing, 'exclusive')) {
        setLabel(this.#database, DATABASE.holder, true)
        this.#release()
      }
      detach()
    } finally {
      this.#release()
      closeSync(this.#database)
    }
  }

  /** The process that is writing, opening or closing. Belay 0.1 and other programs take only SQLite's own lock. */
  get holder(): number | undefined {
    const writer = this.#index === undefined ? undefined : pidLocking(this.#index, INDEX.writing)
    return writer ?? pidLocking(this.#database, DATABASE.holder)
  }

  /** Whether the WAL has started again since `#before`, or frames that were added since have been checkpointed. */
  #wasOverwritten(index: number): boolean {
    readSync(index, this.#after, 0, INDEX.length, 0)
    const hasChanged = (at: number) => this.#after.readUInt32LE(at) !== this.#before.readUInt32LE(at)
    const isPastRead = this.#after.readUInt32LE(INDEX.checkpointedTo) > this.#before.readUInt32LE(INDEX.lastFrame)
    return hasChanged(INDEX.salt) || (hasChanged(INDEX.checkpointedTo) && isPastRead)
  }

  #holding<T>(byte: number, action: () => T): T {
    if (!setLock(this.#database, byte, 'exclusive')) throw busy()
    setLabel(this.#database, DATABASE.holder, true)
    try {
      return action()
    } finally {
      setLabel(this.#database, DATABASE.holder, false)
      setLock(this.#database, byte, 'none')
    }
  }

  /** Gives up both `inUse` locks. */
  #release() {
    setLock(this.#database, DATABASE.inUse, 'none')
    if (this.#index !== undefined) closeSync(this.#index)
    this.#index = undefined
  }
}

const isTorn = (index: Buffer) =>
  index.compare(index, 0, INDEX.headerCopy, INDEX.headerCopy, 2 * INDEX.headerCopy) !== 0
