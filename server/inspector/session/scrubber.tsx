import { useMemo } from 'preact/hooks'
import { numeral } from '../../text.js'
import { useShortcuts } from '../hooks.js'
import type { Mark } from '../outline.js'
import { Icon, type IconName } from '../parts/icon.js'
import { route } from '../route.js'
import { clock, fullTime } from '../words.js'
import { followLatest, type Moment, seek } from './moment.js'

const COLUMNS = 400
const LEAP = 100
/** Each kind has its own height or side of the track, so that colour alone never tells them apart. */
const STROKES = { turn: '5v22', files: '20v6', ask: '7v5', fault: '2v10' }

/** One path for each kind, with at most one stroke in a column, however long the session. */
function pathsOf(marks: readonly Mark[], last: number) {
  const columns = {
    turn: new Set<number>(),
    files: new Set<number>(),
    ask: new Set<number>(),
    fault: new Set<number>(),
  }
  const round = last > COLUMNS ? Math.round : Number
  for (const { seq, kind } of marks) columns[kind].add(round((COLUMNS * (seq - 1)) / Math.max(last - 1, 1)))
  return Object.entries(STROKES).map(([kind, stroke]) => (
    <path
      key={kind}
      class={`mark-${kind}`}
      d={[...columns[kind as Mark['kind']]].map((x) => `M${x} ${stroke}`).join('')}
    />
  ))
}

const Move = ({ icon, label, keys, onClick }: { icon: IconName; label: string; keys: string; onClick: () => void }) => (
  <button type="button" class="quiet" aria-label={label} title={`${label} (${keys})`} onClick={onClick}>
    <Icon name={icon} />
  </button>
)

export function Scrubber(moment: Moment) {
  const { outline, state, head, isFollowing } = moment
  const paths = useMemo(() => pathsOf(outline.marks, head.seq), [head.seq])
  // Keys can repeat faster than the page is drawn, so each move starts from the route.
  const move = (by: number) => seek(moment, Math.min(route.get().at ?? Infinity, head.seq) + by)
  useShortcuts({
    ArrowLeft: ({ shiftKey }) => move(shiftKey ? -LEAP : -1),
    ArrowRight: ({ shiftKey }) => move(shiftKey ? LEAP : 1),
    Home: () => seek(moment, 1),
    End: followLatest,
  })
  const { type } = outline.eventAt(state.seq)
  return (
    <div class="scrubber">
      <div class="moves">
        <Move icon="first" label="First event" keys="Home" onClick={() => seek(moment, 1)} />
        <Move icon="left" label="Previous event" keys="←" onClick={() => move(-1)} />
        <Move icon="right" label="Next event" keys="→" onClick={() => move(1)} />
      </div>
      <div class="track" style={{ '--done': `${(100 * (state.seq - 1)) / Math.max(head.seq - 1, 1)}%` }}>
        <svg viewBox={`0 0 ${COLUMNS} 32`} preserveAspectRatio="none" aria-hidden="true">
          {paths}
        </svg>
        <input
          type="range"
          min={1}
          max={head.seq}
          value={state.seq}
          aria-label="Event"
          aria-valuetext={`${state.seq} of ${head.seq}, ${type}`}
          onInput={(event) => seek(moment, event.currentTarget.valueAsNumber)}
        />
      </div>
      <div class="place">
        <span class="position">
          <strong>{numeral(state.seq)}</strong> <span class="dim">of {numeral(head.seq)}</span>
        </span>
        <time class="dim" title={fullTime(state.at)}>
          {clock(state.at)}
        </time>
        <span class="mono dim cut">{type}</span>
      </div>
      <button
        type="button"
        class="follow"
        aria-pressed={isFollowing}
        title="Follow the latest event (End)"
        onClick={() => (isFollowing ? move(0) : followLatest())}
      >
        <i class="lamp" />
        Follow
      </button>
    </div>
  )
}
