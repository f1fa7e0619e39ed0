import { closeSync, fstatSync, openSync, readSync } from 'node:fs'
import { hasCode } from '../../errors.js'

/** Enough of what was read last to notice that a file has been rewritten. */
const REMEMBERED_BYTES = 256

/** Follows the file that an agent appends its conversation to. */
export class Transcript {
  #path: string | undefined
  #position = 0
  #last: Buffer = Buffer.alloc(0)
  #isNew = false

  get path(): string | undefined {
    return this.#path
  }

  /** Another file is another conversation, as after `/clear`. */
  follow(path: string): void {
    if (path === this.#path) return
    this.#path = path
    this.#restart()
  }

  /** From now on there are no more lines. */
  close(): void {
    this.#path = undefined
  }

  /** The whole lines that have come since the last call. With `isNew`, they replace all that came before. */
  read(): { lines: string[]; isNew: boolean } {
    const seen = this.#last.length
    let bytes = this.#readFrom(this.#position - seen)
    if (bytes && !bytes.subarray(0, seen).equals(this.#last)) {
      this.#restart()
      return this.read()
    }
    bytes = bytes?.subarray(0, bytes.lastIndexOf('\n') + 1)
    // A file that has no line yet does not end the conversation before it.
    if (!bytes || bytes.length === seen) return { lines: [], isNew: false }
    const isNew = this.#isNew
    this.#isNew = false
    this.#position += bytes.length - seen
    this.#last = Buffer.from(bytes.subarray(-REMEMBERED_BYTES))
    return {
      lines: bytes
        .toString('utf8', seen)
        .split('\n')
        .filter((line) => line.trim()),
      isNew,
    }
  }

  #restart() {
    this.#position = 0
    this.#last = Buffer.alloc(0)
    this.#isNew = true
  }

  #readFrom(position: number): Buffer | undefined {
    if (this.#path === undefined) return undefined
    let file: number
    try {
      file = openSync(this.#path, 'r')
    } catch (error) {
      if (hasCode(error, 'ENOENT')) return undefined
      throw error
    }
    try {
      const bytes = Buffer.allocUnsafe(Math.max(fstatSync(file).size - position, 0))
      return bytes.subarray(0, readSync(file, bytes, 0, bytes.length, position))
    } finally {
      closeSync(file)
    }
  }
}
