import type { ComponentChildren, HTMLAttributes } from 'preact'
import { useId, useLayoutEffect, useRef, useState } from 'preact/hooks'

const SPARE_ROWS = 8
const ROW_HEIGHT = 28

interface VirtualProps {
  count: number
  rowHeight: number
  row: (index: number) => ComponentChildren
  /** A row to keep in view. */
  shown?: number
  /** Whether `shown` moves by itself, in which case a reader who has scrolled away is left there. */
  isFollowing?: boolean
  attributes: HTMLAttributes<HTMLDivElement>
}

/** A list of any length, of which only the rows in view exist. */
export function Virtual({ count, rowHeight, row, shown, isFollowing, attributes }: VirtualProps) {
  const scroller = useRef<HTMLDivElement>(null)
  const lastShown = useRef<number | undefined>(undefined)
  const [view, setView] = useState({ top: 0, height: 0 })
  const measure = () => {
    if (scroller.current) setView({ top: scroller.current.scrollTop, height: scroller.current.clientHeight })
  }

  useLayoutEffect(() => {
    const observer = new ResizeObserver(measure)
    observer.observe(scroller.current as Element)
    return () => observer.disconnect()
  }, [])

  useLayoutEffect(() => {
    const element = scroller.current
    if (!element || shown === undefined) return
    const { scrollTop, clientHeight } = element
    const isInView = (index: number) =>
      Math.abs((index + 0.5) * rowHeight - scrollTop - clientHeight / 2) < clientHeight / 2
    if (isFollowing && lastShown.current !== undefined && !isInView(lastShown.current)) return
    lastShown.current = shown
    element.scrollTop = Math.min(Math.max(scrollTop, (shown + 2) * rowHeight - clientHeight), (shown - 1) * rowHeight)
    measure()
  }, [shown, isFollowing, view.height])

  const first = Math.min(Math.max(Math.floor(view.top / rowHeight) - SPARE_ROWS, 0), count)
  const length = Math.min(Math.ceil(view.height / rowHeight) + 2 * SPARE_ROWS, count - first)
  return (
    <div {...attributes} ref={scroller} tabIndex={0} onScroll={measure}>
      <div
        class="rows"
        role="none"
        style={{ height: `${count * rowHeight}px`, paddingTop: `${first * rowHeight}px`, '--row': `${rowHeight}px` }}
      >
        {Array.from({ length }, (_, offset) => row(first + offset))}
      </div>
    </div>
  )
}

export interface Option {
  readonly content: ComponentChildren
  readonly attributes?: HTMLAttributes<HTMLDivElement>
}

interface PickerProps extends Pick<VirtualProps, 'count' | 'isFollowing'> {
  label: string
  role?: 'listbox' | 'tree'
  /** The chosen row. Half way between two rows, it is neither, and the arrow keys lead to them. */
  chosen: number
  option: (index: number) => Option
  choose: (index: number, how: 'click' | 'key') => void
  onKey?: (event: KeyboardEvent) => void
}

/** A long list to choose from, by mouse or keyboard. */
export function Picker({ label, role = 'listbox', count, chosen, option, choose, onKey, isFollowing }: PickerProps) {
  const id = useId()
  function onKeyDown(event: KeyboardEvent) {
    const [below, above] = [Math.floor(chosen), Math.ceil(chosen)]
    const index = { ArrowDown: below + 1, ArrowUp: above - 1, PageDown: below + 20, PageUp: above - 20 }[event.key]
    if (index === undefined || count === 0) return onKey?.(event)
    event.preventDefault()
    choose(Math.min(Math.max(index, 0), count - 1), 'key')
  }
  function row(index: number) {
    const { content, attributes } = option(index)
    return (
      <div
        {...attributes}
        key={index}
        id={`${id}-${index}`}
        role={role === 'tree' ? 'treeitem' : 'option'}
        aria-selected={index === chosen}
        aria-posinset={index + 1}
        aria-setsize={count}
        onClick={() => choose(index, 'click')}
      >
        {content}
      </div>
    )
  }
  const active = Number.isInteger(chosen) ? `${id}-${chosen}` : undefined
  const attributes = { class: 'picker', role, 'aria-label': label, 'aria-activedescendant': active, onKeyDown }
  const shown = Math.max(Math.floor(chosen), 0)
  return <Virtual {...{ count, row, shown, isFollowing, attributes }} rowHeight={ROW_HEIGHT} />
}
