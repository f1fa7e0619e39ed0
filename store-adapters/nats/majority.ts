/** Ticks of doubt after which the streams are probed, and after which the server is given up. */
const PROBE_AT = 2
const LOST_AT = 8
/** Servers hear from a leader each second, and elect another after four of silence. So none is replaced within three. */
const LEADERS_STAY_MS = 2500

/**
 * A server that is cut off from its peers keeps its clients and can do nothing for them, so they must leave it. To a
 * client that looks just like one stream's election, which is no reason to leave. A write to any stream tells which.
 */
export class Majority {
  readonly #probes: (() => Promise<unknown>)[]
  #ticksInDoubt: number | undefined
  #confirmedAt = -Infinity

  /** Each of the `probes` succeeds only with a majority. */
  constructor(probes: (() => Promise<unknown>)[]) {
    this.#probes = probes
  }

  doubt(): void {
    this.#ticksInDoubt ??= 0
  }

  /** A majority has stored a write that was sent at this time. */
  confirm(sentAt: number): void {
    this.#ticksInDoubt = undefined
    this.#confirmedAt = Math.max(this.#confirmedAt, sentAt)
  }

  /** For a new connection, of whose server nothing is known. */
  reset(): void {
    this.#ticksInDoubt = undefined
    this.#confirmedAt = -Infinity
  }

  /** Whether the server had a majority so lately that no leader it reaches can have been replaced unawares. */
  get isRecent(): boolean {
    return performance.now() - this.#confirmedAt < LEADERS_STAY_MS
  }

  tick(): 'lost' | undefined {
    if (this.#ticksInDoubt === undefined) return undefined
    const ticks = ++this.#ticksInDoubt
    if (ticks === PROBE_AT) {
      const sentAt = performance.now()
      Promise.any(this.#probes.map((probe) => probe())).then(
        () => this.confirm(sentAt),
        () => {},
      )
    }
    return ticks >= LOST_AT ? 'lost' : undefined
  }
}
