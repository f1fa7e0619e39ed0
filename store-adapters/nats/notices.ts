import { Notifier } from '../live.js'
import type { Stream } from './stream.js'

/** Notices are plain messages, and can be lost when a leader changes or a route between servers drops. */
const POLL_MS = 2000

/** Wakes the followers of a stream's subjects, on the notice that the server sends once it has stored a message. */
export class Notices {
  readonly #stream: Stream
  readonly notifier = new Notifier((filter) => this.#listen(filter))
  #topics = 0
  #poll: NodeJS.Timeout | undefined
  #lastSeq: number | undefined

  constructor(stream: Stream) {
    this.#stream = stream
  }

  close(): void {
    clearInterval(this.#poll)
    this.notifier.close()
  }

  #listen(filter: string) {
    const { link, root, noticeRoot } = this.#stream
    const stop = link.listen(noticeRoot + filter.slice(root.length), () => this.notifier.notify(filter))
    if (this.#topics++ === 0) this.#poll = setInterval(() => void this.#notifyIfGrown(), POLL_MS).unref()
    return () => {
      stop()
      if (--this.#topics === 0) clearInterval(this.#poll)
    }
  }

  async #notifyIfGrown() {
    const before = this.#lastSeq
    this.#lastSeq = await this.#stream.lastSeq().catch(() => undefined)
    if (before === undefined || before !== this.#lastSeq) this.notifier.notifyAll()
  }
}
