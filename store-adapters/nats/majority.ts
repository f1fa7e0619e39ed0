/** Ticks of doubt after which the streams are probed, and after which the server is given up. */
const PROBE_AT = 2
const LOST_AT = 8

/**
 * A server that is cut off from its peers keeps its clients and can do nothing for them, so they must leave it. To a
 * client that looks just like one stream's election, which is no reason to leave. A write to any stream tells which.
 */
export class Majority {
  readonly #probes: (() => Promise<unknown>)[]
  #ticksInDoubt: number | undefined

  /** Each of the `probes` succeeds only with a majority. */
  constructor(probes: (() => Promise<unknown>)[]) {
    this.#probes = probes
  }

  doubt(): void {
    this.#ticksInDoubt ??= 0
  }

  confirm(): void {
    this.#ticksInDoubt = undefined
  }

  tick(): 'lost' | undefined {
    if (this.#ticksInDoubt === undefined) return undefined
    const ticks = ++this.#ticksInDoubt
    if (ticks === PROBE_AT)
      Promise.any(this.#probes.map((probe) => probe())).then(
        () => this.confirm(),
        () => {},
      )
    return ticks >= LOST_AT ? 'lost' : undefined
  }
}
