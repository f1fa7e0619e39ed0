import { useState } from 'preact/hooks'
import { count, formatDuration, numeral, safe } from '../../text.js'
import { Facts, LabelList, More, Section } from '../parts/controls.js'
import { Empty } from '../parts/notices.js'
import { Failed, Value } from '../parts/value.js'
import { linkTo } from '../route.js'
import { fullTime } from '../words.js'
import type { Moment } from './moment.js'

const ITEMS_AT_ONCE = 20

export function Memory({ state: { memory } }: Moment) {
  const [shown, setShown] = useState(ITEMS_AT_ONCE)
  const first = Math.max(memory.length - shown, 0)
  if (memory.length === 0) {
    return (
      <Empty icon="list" title="Nothing is remembered at this event">
        <p>
          What a turn passes to <code>remember</code> appears here when that turn ends.
        </p>
      </Empty>
    )
  }
  return (
    <div class="page" tabIndex={0}>
      <h2>{count(memory.length, 'item')}</h2>
      {first > 0 && <More onClick={() => setShown(shown * 4)}>{count(first, 'earlier item')}</More>}
      <ol class="memory" aria-label="Memory">
        {memory.slice(first).map((item, index) => (
          <li key={first + index}>
            <span class="time">{numeral(first + index)}</span>
            <Value of={item} />
          </li>
        ))}
      </ol>
    </div>
  )
}

const mono = (text: string | undefined) => text && <span class="mono">{safe(text)}</span>

export function State({ state }: Moment) {
  const { at: stateAt, parent, forkOf, owner, workspace, turn, queue, asks, lifecycle, labels } = state
  const facts = {
    Loop: safe(state.loop) || undefined,
    Created: state.createdAt > 0 && fullTime(state.createdAt),
    Labels: Object.keys(labels).length > 0 && <LabelList labels={labels} />,
    Parent: parent && <a href={linkTo({ id: parent })}>{parent}</a>,
    'Fork of': forkOf && <a href={linkTo({ id: forkOf.id, at: forkOf.seq })}>{`${forkOf.id}@${forkOf.seq}`}</a>,
    Owner: owner && `process ${owner.process.pid}`,
    Placement: workspace?.placement,
    Folder: mono(workspace?.root),
    Snapshot: mono(state.ref),
    'Turns ended': numeral(state.turnsEnded),
    Running: turn?.steps.map(({ name }) => safe(name)).join(', ') || undefined,
    Asking: asks.map(({ name }) => safe(name)).join(', ') || undefined,
    Queued: queue.length > 0 && count(queue.length, 'turn'),
  }
  return (
    <div class="page state" tabIndex={0}>
      <h2>{state.state}</h2>
      <Facts of={facts} />
      <Failed error={state.error} />
      {lifecycle.length > 0 && (
        <Section title="States under this owner">
          <ol class="attempts">
            {lifecycle.map(({ state, at }, index) => (
              <li key={index}>
                <span class="name">{state}</span>
                <span class="time">{formatDuration((lifecycle[index + 1]?.at ?? stateAt) - at)}</span>
              </li>
            ))}
          </ol>
        </Section>
      )}
      <details class="raw">
        <summary>The whole state, less its memory</summary>
        <Value of={{ ...state, memory: count(state.memory.length, 'item') }} />
      </details>
    </div>
  )
}
