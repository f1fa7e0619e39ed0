import type { ConversationPart } from '../../events/index.js'
import { type Agent, type Entry, stringsIn } from './agent.js'

export type Part = ConversationPart<Entry>

export const CUT_OFF =
  'This call was cut off, so its outcome is unknown. Check the files, and all else that it affects, before you repeat it.'

type Outcome = { readonly id: string; readonly name: string; readonly text: string }

/** The conversation as one turn sees it. Pure. */
export class Conversation {
  /** What it was when the turn began, or nothing if the turn has begun another. */
  kept: readonly Entry[]
  added: Entry[] = []
  /** The calls of this turn that have no result in it yet. */
  readonly unanswered = new Set<string>()
  readonly #agent: Agent
  readonly #answered = new Set<string>()
  readonly #outcomes = new Map<string, string>()
  /** The calls that have ended since the model last heard of any. */
  #untold: Outcome[] = []

  constructor(agent: Agent, earlier: readonly Entry[]) {
    this.#agent = agent
    this.kept = earlier
  }

  get entries(): Entry[] {
    return this.kept.concat(this.added)
  }

  /** Whether this turn has a message with this text. */
  tells(text: string): boolean {
    const hasText = (entry: Entry) => stringsIn(entry).some((each) => each.includes(text.trim()))
    return this.added.findLast((entry) => this.#agent.meaningOf(entry).isMessage && hasText(entry)) !== undefined
  }

  add({ entries, isNew, isRepair }: Part): void {
    if (isNew) {
      this.kept = []
      this.added = []
      this.unanswered.clear()
    }
    for (const entry of entries) {
      const { calls, results } = this.#agent.meaningOf(entry)
      this.added.push(entry)
      for (const id of calls) if (!this.#answered.has(id)) this.unanswered.add(id)
      for (const { id } of results) {
        this.unanswered.delete(id)
        this.#answered.add(id)
      }
      if (results.length > 0) this.#untold = []
    }
    if (isRepair) this.#untold = []
  }

  /** Notes how a call ended, in case the agent does not live to write that down. */
  ended(outcome: Outcome): void {
    if (this.#answered.has(outcome.id)) return
    this.#outcomes.set(outcome.id, outcome.text)
    this.#untold.push(outcome)
  }

  /** Says why a call that has no result did not run. */
  explain(id: string, text: string): void {
    this.#outcomes.set(id, text)
  }

  /** What must be added for the model to know all that was done, and for each call to have a result. */
  repair(): Part {
    const { entries: all } = this
    const before = all.length
    for (const id of this.unanswered) all.push(...this.#agent.resultFor(all, id, this.#outcomes.get(id) ?? CUT_OFF))
    const missing = this.#untold.filter(({ id }) => !this.unanswered.has(id))
    const lines = missing.map(({ name, text }) => `- ${name}: ${text}`)
    const note = ['You were stopped. These tool calls had begun, and are not shown above.', ...lines].join('\n')
    if (missing.length > 0 && before > 0) all.push(...this.#agent.noteFor(all, note))
    return { entries: all.slice(before), isRepair: true }
  }
}
