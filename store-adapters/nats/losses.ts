import { StoreError } from '../../errors.js'

/** Enough of a message to tell it from another that was given its sequence. */
const SAMPLE_BYTES = 64

export interface Seen {
  readonly seq: number
  readonly subject: string
  readonly data: Uint8Array
}

/** Questions for a stream's leader, which do not themselves wait for a check. */
export interface Probe {
  at(seq: number): Promise<Seen | undefined>
  lastSeq(): Promise<number>
  /** Resolves to false if answers are current anyway, and otherwise makes sure that the next ones are. */
  catchUp(): Promise<boolean>
}

export const lostWrites = (location: string, stream: string) =>
  new StoreError(
    'damaged',
    `The store at ${location} lost writes that it had acknowledged, in the stream ${stream}. A server does that in a ` +
      'power cut unless it has "sync_interval: always", or when an older copy of its data is restored. Check that ' +
      'setting, then restart this process to go on from what is left. "belay verify" shows what is missing.',
  )

/**
 * The newest message that this process knows a stream to have stored. A server that has lost writes gives their
 * sequences out again, so a writer would see only a conflict, and a follower would skip what took their place.
 */
export class Watermark {
  readonly #probe: Probe
  readonly #onLoss: () => StoreError
  #newest: { seq: number; subject: string; size: number; sample: Buffer } | undefined
  #doubts = 0
  #cleared = 0
  #checking: Promise<void> | undefined

  constructor(probe: Probe, onLoss: () => StoreError) {
    this.#probe = probe
    this.#onLoss = onLoss
  }

  get seq(): number {
    return this.#newest?.seq ?? 0
  }

  get isInDoubt(): boolean {
    return this.#cleared < this.#doubts
  }

  note({ seq, subject, data }: Seen): void {
    if (seq <= this.seq) return
    this.#newest = { seq, subject, size: data.length, sample: Buffer.from(data.subarray(0, SAMPLE_BYTES)) }
  }

  /** For when the server may have restarted. */
  doubt(): void {
    if (this.#newest) this.#doubts++
  }

  /** Resolves once there is no doubt left that the stream still has what it had. */
  async check(): Promise<void> {
    while (this.isInDoubt) await (this.#checking ??= this.#checkOnce().finally(() => (this.#checking = undefined)))
  }

  async #checkOnce() {
    const doubts = this.#doubts
    const isKept = (await this.#isKept()) || ((await this.#probe.catchUp()) && (await this.#isKept()))
    if (!isKept) throw this.#onLoss()
    this.#cleared = doubts
  }

  async #isKept(): Promise<boolean> {
    if (!this.#newest) return true
    const { seq, subject, size, sample } = this.#newest
    // The end is asked for first: once it is past `seq`, no message can take that place unseen.
    if ((await this.#probe.lastSeq()) < seq) return false
    const found = await this.#probe.at(seq)
    // A message that is gone was removed or replaced.
    if (!found) return true
    return (
      found.subject === subject && found.data.length === size && sample.equals(found.data.subarray(0, SAMPLE_BYTES))
    )
  }
}
