import { Lock, settlesWithin } from '../../async/waiting.js'
import { ACCOMPANIED } from '../../events/timeline.js'
import { perStore } from '../../store-adapters/store.js'
import type { Operation } from './replayer.js'
import type { TurnRun } from './run.js'

// A step that crashes the process takes its neighbours with it. So after three crashes a step is a suspect, and
// suspects run one at a time. A slow one cannot hold up the others for ever, though: one that has waited long enough
// runs beside it, and then a crash counts against neither.

/** Doubled for each crash that decided nothing, so that the guilty step runs alone in the end. */
const FIRST_WAIT = 60_000

const trialsIn = perStore(() => ({ lock: new Lock(), running: new Set<() => Promise<void>>() }))

export class Trial {
  readonly #run: TurnRun
  readonly #operation: Operation
  readonly #trials: ReturnType<typeof trialsIn>
  readonly #place: ReturnType<Lock['request']>
  #attempt = 0

  constructor(run: TurnRun, operation: Operation) {
    this.#run = run
    this.#operation = operation
    this.#trials = trialsIn(run.session.rig.store)
    this.#place = this.#trials.lock.request()
  }

  /** The wait is random, so that many suspects do not all stop waiting together with the guilty one. */
  async awaitTurn(undecided: number): Promise<void> {
    await settlesWithin(this.#operation.until(this.#place.granted), FIRST_WAIT * 2 ** undecided * (1 + Math.random()))
  }

  /** Call it between an attempt's start and its function. If other suspects are running, all their journals say so. */
  async begin(attempt: number): Promise<void> {
    const { running } = this.#trials
    this.#attempt = attempt
    if (running.add(this.#noteCompany).size > 1) await Promise.allSettled(Array.from(running, (note) => note()))
  }

  end(): void {
    this.#trials.running.delete(this.#noteCompany)
    this.#place.release()
  }

  readonly #noteCompany = async () => {
    const { turnId, session, isAbandoned } = this.#run
    const [{ stepId }, attempt] = [this.#operation, this.#attempt]
    if (isAbandoned) return
    session.journal.record({ type: 'turn.emitted', turnId, stepId, attempt, name: ACCOMPANIED, data: undefined })
    await session.journal.durable()
  }
}
