import { commandLineOf, numeral, safe } from '../../text.js'
import type { Row, StepRow } from '../outline.js'
import { Icon } from '../parts/icon.js'
import { type Option, Picker } from '../parts/virtual.js'
import { clock, gistOf, preview } from '../words.js'
import { type Moment, seek } from './moment.js'
import { durationOf, Mishaps, Outcome, useEnd } from './progress.js'

/** A step's attempts, placed within its turn. */
function Bars({ row: { step, parent }, end }: { row: StepRow; end: number }) {
  const { turn } = parent
  const share = (ms: number) => `${(100 * ms) / Math.max((turn.endAt ?? end) - turn.at, 1)}%`
  const spans = step.attempts.length > 0 ? step.attempts.slice(-20) : [{ ...step, status: step.kind }]
  return (
    <span class="bars">
      {spans.map(({ seq, at, endAt = turn.endAt ?? end, status }) => (
        <i key={seq} class={status} style={{ left: share(at - turn.at), width: share(endAt - at) }} />
      ))}
    </span>
  )
}

function contentOf(row: Row, { outline, head, isRunning }: Moment, end: number) {
  if (row.kind === 'note') {
    return (
      <>
        <Icon name={row.tone === 'bad' ? 'bolt' : 'dot'} tone={row.tone} />
        <span class={`name cut ${row.tone}`}>{row.text}</span>
        <span class="time">{clock(outline.eventAt(row.seq).at)}</span>
      </>
    )
  }
  if (row.kind === 'turn') {
    return (
      <>
        <Outcome of={row.turn} isRunning={isRunning} />
        <strong>Turn {row.number}</strong>
        <span class="name cut dim">{preview(commandLineOf(head.loop, row.turn.input) ?? row.turn.input)}</span>
        <span class="time">{durationOf(row.turn, end)}</span>
      </>
    )
  }
  const { step } = row
  return (
    <>
      <Outcome of={step} isRunning={isRunning && row.parent.turn.status === 'open'} />
      <span class="name">
        <span class="cut">{safe(step.name.slice(0, 200))}</span>
        {step.refs && <Icon name="file" tone="busy" label="Changed files" />}
        <Mishaps step={step} />
      </span>
      <Bars row={row} end={end} />
      <span class="time">{durationOf(step, row.parent.turn.endAt ?? end)}</span>
    </>
  )
}

export function TimelineList(moment: Moment) {
  const { outline, state, row, isFollowing } = moment
  const { rows } = outline
  const end = useEnd(moment)
  function option(index: number): Option {
    const row = rows[index] as Row
    return {
      content: contentOf(row, moment, end),
      attributes: { class: `${row.kind} ${row.seq > state.seq ? 'later' : ''}` },
    }
  }
  const chosen = row?.index ?? rows.findLastIndex(({ seq }) => seq <= state.seq) + 0.5
  function choose(index: number) {
    const { kind, seq, lastSeq } = rows[index] as Row
    seek(moment, kind === 'turn' ? seq : lastSeq)
  }
  return <Picker label="Timeline" count={rows.length} {...{ chosen, option, choose, isFollowing }} />
}

export function EventList(moment: Moment) {
  const { outline, state, head, isFollowing } = moment
  function option(index: number): Option {
    const event = outline.eventAt(index + 1)
    const content = (
      <>
        <span class="time seq">{numeral(event.seq)}</span>
        <span class="mono">{event.type}</span>
        <span class="name cut dim">{gistOf(event)}</span>
      </>
    )
    return { content, attributes: { class: event.seq > state.seq ? 'later' : '' } }
  }
  const choose = (index: number) => seek(moment, index + 1)
  return <Picker label="Events" count={head.seq} chosen={state.seq - 1} {...{ option, choose, isFollowing }} />
}
