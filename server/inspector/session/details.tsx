import type { SessionEvent } from 'belay/events'
import type { ComponentChildren } from 'preact'
import { numeral, safe } from '../../text.js'
import type { NoteRow, StepRow, TurnRow } from '../outline.js'
import { Badge, Facts, Section } from '../parts/controls.js'
import { Failed, Value } from '../parts/value.js'
import { linkTo, route } from '../route.js'
import { fullTime, isClipped, preview } from '../words.js'
import { Changes } from './changes.js'
import type { Moment } from './moment.js'
import { Output } from './output.js'
import { durationOf, exitCodeOf, Mishaps, Outcome, useEnd } from './progress.js'

const ATTEMPT_TONES = { running: 'busy', completed: 'good', failed: 'waiting', crashed: 'bad', stopped: 'plain' }
const KINDS = { step: 'Step', sleep: 'Sleep', ask: 'Question' }

const EventLink = ({ seq, children }: { seq: number; children?: ComponentChildren }) => (
  <a href={linkTo({ ...route.get(), at: seq })}>{children ?? numeral(seq)}</a>
)

const eventsOf = ({ seq, endSeq }: { seq: number; endSeq?: number }) => (
  <>
    <EventLink seq={seq} /> to {endSeq ? <EventLink seq={endSeq} /> : 'now'}
  </>
)

const Recorded = ({ title, value }: { title: string; value: unknown }) =>
  value !== undefined && (
    <Section title={title}>
      <Value of={value} />
    </Section>
  )

function StepDetails({
  row: { step, parent, emits },
  end,
  isRunning,
}: {
  row: StepRow
  end: number
  isRunning: boolean
}) {
  const exitCode = exitCodeOf(step)
  const facts = {
    [KINDS[step.kind]]: <EventLink seq={parent.seq}>in turn {parent.number}</EventLink>,
    Started: fullTime(step.at),
    [step.endAt ? 'Took' : 'So far']: durationOf(step, end),
    Until: step.until !== undefined && step.status === 'open' && fullTime(step.until),
    'Exit code': exitCode,
    Events: eventsOf(step),
  }
  return (
    <>
      <h2>
        <Outcome of={step} isRunning={isRunning} />
        <span class="string">{safe(step.name)}</span>
        <Mishaps step={step} />
      </h2>
      <Facts of={facts} />
      {step.attempts.length > 1 && (
        <Section title="Attempts">
          <ol class="attempts">
            {step.attempts.map((attempt, index) => (
              <li key={attempt.seq}>
                <EventLink seq={attempt.endSeq ?? attempt.seq}>Attempt {index + 1}</EventLink>
                <Badge tone={ATTEMPT_TONES[attempt.status]}>{attempt.status}</Badge>
                <span class="cut name">{preview(attempt.error?.message)}</span>
                <span class="time">{durationOf(attempt, end)}</span>
              </li>
            ))}
          </ol>
        </Section>
      )}
      <Failed error={step.error} />
      <Recorded title={step.kind === 'ask' ? 'Question' : 'Input'} value={step.input} />
      {step.refs && <Changes {...step.refs} />}
      <Output emits={emits} />
      {/* A command's result is its exit code and its output, which are both above. */}
      {(exitCode === undefined || emits.length === 0) && (
        <Recorded title={step.kind === 'ask' ? 'Answer' : 'Result'} value={step.value} />
      )}
    </>
  )
}

function TurnDetails({ row, end, isRunning }: { row: TurnRow; end: number; isRunning: boolean }) {
  const { turn, number, before, after } = row
  const facts = {
    Started: fullTime(turn.at),
    [turn.endAt ? 'Took' : 'So far']: durationOf(turn, end),
    Steps: numeral(turn.steps.length),
    Events: eventsOf(turn),
    Id: <span class="mono">{turn.turnId}</span>,
  }
  return (
    <>
      <h2>
        <Outcome of={turn} isRunning={isRunning} />
        Turn {number}
      </h2>
      <Facts of={facts} />
      <Failed error={turn.error} />
      <Recorded title="Input" value={turn.input} />
      <Recorded title="Result" value={turn.output} />
      <Output emits={row.emits} />
      {before && after && before !== after && <Changes before={before} after={after} />}
    </>
  )
}

function EventDetails({ event, note }: { event: SessionEvent; note: NoteRow | undefined }) {
  return (
    <>
      <h2>{note?.text ?? event.type}</h2>
      <Facts of={{ Event: numeral(event.seq), Time: fullTime(event.at) }} />
      {'error' in event && <Failed error={event.error} />}
      {'input' in event && isClipped(event.input) && <Recorded title="Input" value={event.input} />}
      {note?.refs && <Changes {...note.refs} />}
      <Recorded title="As recorded" value={event} />
    </>
  )
}

/** All that is known of the turn, step or note that the event belongs to, also what came after the event. */
export function Details(moment: Moment) {
  const { outline, state, row, isRunning } = moment
  const end = useEnd(moment)
  const event = outline.eventAt(state.seq)
  return (
    <div class="page" key={row?.seq ?? state.seq} tabIndex={0}>
      {row?.kind === 'step' && <StepDetails {...{ row, end, isRunning }} />}
      {row?.kind === 'turn' && <TurnDetails {...{ row, end, isRunning }} />}
      {!row || row.kind === 'note' ? (
        <EventDetails event={row ? outline.eventAt(row.seq) : event} note={row} />
      ) : (
        <details class="raw">
          <summary>Event {numeral(event.seq)}, as recorded</summary>
          <Value of={event} />
        </details>
      )}
    </div>
  )
}
