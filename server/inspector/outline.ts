import { type SessionEvent, type StepRecord, Timeline, type TurnRecord } from 'belay/events'

type Tone = 'plain' | 'good' | 'busy' | 'waiting' | 'bad'

interface Placed {
  readonly index: number
  readonly seq: number
  /** Its latest event, which is where choosing it goes. */
  lastSeq: number
  readonly emits: SessionEvent<'turn.emitted'>[]
}

export type TurnRow = Placed & { kind: 'turn'; turn: TurnRecord; number: number; before?: string; after?: string }
export type StepRow = Placed & { kind: 'step'; step: StepRecord; parent: TurnRow }
/** Something that happened to the session itself. */
export type NoteRow = Placed & { kind: 'note'; text: string; tone: Tone; refs?: StepRecord['refs'] }
export type Row = TurnRow | StepRow | NoteRow

export type Mark = { readonly seq: number; readonly kind: 'turn' | 'files' | 'ask' | 'fault' }

const CHECKPOINTS: Partial<Record<SessionEvent<'workspace.checkpointed'>['cause'], string>> = {
  turn: 'Files changed outside any step',
  found: 'Files were found changed',
  manual: 'Files checkpointed',
  salvage: 'Files saved before going back',
  restore: 'Files restored',
  shutdown: 'Files saved at shutdown',
}

/** A session's events, and the rows of its timeline. It grows with the history, so it is built in place. */
export class Outline {
  readonly events: SessionEvent[] = []
  readonly rows: Row[] = []
  readonly marks: Mark[] = []
  /** What last happened that is worth a look: work or trouble, and not the shutdown that came after it. */
  latest: Row | undefined
  /** By seq, less one. */
  private readonly rowOfEvent: (Row | undefined)[] = []
  private readonly timeline = new Timeline()
  private readonly turns = new Map<string, TurnRow>()
  private readonly steps = new Map<number, StepRow>()
  private ref: string | undefined
  private isOwned = true

  eventAt = (seq: number) => this.events[seq - 1] as SessionEvent
  rowAt = (seq: number): Row | undefined => this.rowOfEvent[seq - 1]

  add(event: SessionEvent): void {
    this.events.push(event)
    this.timeline.add(event)
    const row = this.noteOf(event) ?? this.rowInTurn(event)
    this.rowOfEvent.push(row)
    if (row) row.lastSeq = event.seq
    if (row && (row.kind !== 'note' || row.tone === 'bad' || event.type === 'workspace.restoring')) this.latest = row
    if (event.type === 'turn.emitted') row?.emits.push(event)
    if (event.type === 'workspace.checkpointed') this.ref = event.ref
    if (row?.kind === 'turn') row.after = this.ref
    if (row?.kind === 'step') row.parent.after = this.ref
    const kind = markOf(event, row)
    if (kind) this.marks.push({ seq: event.seq, kind })
  }

  private place<T extends Row>({ seq }: SessionEvent, fields: Omit<T, keyof Placed>): T {
    const row = { index: this.rows.length, seq, lastSeq: seq, emits: [], ...fields } as unknown as T
    this.rows.push(row)
    return row
  }

  private noteOf(event: SessionEvent): NoteRow | undefined {
    const note = (text: string, tone: Tone = 'plain', refs?: NoteRow['refs']) =>
      this.place<NoteRow>(event, { kind: 'note', text, tone, refs })
    switch (event.type) {
      case 'session.created':
        return note(event.forkOf ? `Forked from ${event.forkOf.id}@${event.forkOf.seq}` : 'Created')
      case 'session.claimed': {
        const row = this.isOwned ? note('Taken over after a crash', 'bad') : note('Resumed')
        this.isOwned = true
        return row
      }
      case 'session.entered':
        if (event.state !== 'stopped' && event.state !== 'failed') return undefined
        this.isOwned = false
        return note(event.state === 'failed' ? 'Failed to start' : 'Stopped', event.error ? 'bad' : 'plain')
      case 'session.parked':
        return note('Parked', 'bad')
      case 'workspace.restoring':
        if (event.cause === 'rewind') return note(`Rewinding to event ${event.to}`)
        return note(event.cause === 'rollback' ? 'Rolling back the cut-off step' : 'Restoring a snapshot')
      case 'workspace.checkpointed': {
        const text = CHECKPOINTS[event.cause]
        return text ? note(text, 'plain', { before: this.ref ?? event.ref, after: event.ref }) : undefined
      }
      default:
        return undefined
    }
  }

  private rowInTurn(event: SessionEvent): Row | undefined {
    const turn = 'turnId' in event && event.turnId ? this.timeline.turns.get(event.turnId) : undefined
    // A turn takes its place when it starts, so that one that waits does not split the steps of another.
    if (!turn || turn.status === 'queued') return undefined
    let parent = this.turns.get(turn.turnId)
    if (!parent) {
      parent = this.place<TurnRow>(event, { kind: 'turn', turn, number: this.turns.size + 1, before: this.ref })
      this.turns.set(turn.turnId, parent)
    }
    if (event.type === 'turn.started') this.steps.clear()
    if (!('stepId' in event) || event.stepId === undefined) return parent
    const step = turn.steps.at(-1)
    if (step?.seq === event.seq) this.steps.set(step.stepId, this.place<StepRow>(event, { kind: 'step', step, parent }))
    return this.steps.get(event.stepId) ?? parent
  }
}

function markOf({ type }: SessionEvent, row: Row | undefined): Mark['kind'] | undefined {
  if (type.endsWith('.failed') || (row?.kind === 'note' && row.tone === 'bad')) return 'fault'
  if (type === 'ask.opened') return 'ask'
  if (type === 'workspace.checkpointed') return 'files'
  return type === 'turn.started' ? 'turn' : undefined
}
