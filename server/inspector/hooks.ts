import type { Readable } from '@xstate/store'
import { useEffect, useLayoutEffect, useReducer, useRef, useState } from 'preact/hooks'

const useRedraw = () => useReducer<number, void>((count) => count + 1, 0)[1]

/** The current value of a store or an atom. */
export function useValue<T>(source: Readable<T>): T {
  const redraw = useRedraw()
  useLayoutEffect(() => {
    const subscription = source.subscribe(() => redraw())
    return () => subscription.unsubscribe()
  }, [source])
  return source.get()
}

/** The time, a second at a time, for as long as it matters. */
export function useNow(isTicking = true): number {
  const redraw = useRedraw()
  useEffect(() => {
    const timer = isTicking ? setInterval(redraw, 1000) : undefined
    return () => clearInterval(timer)
  }, [isTicking])
  return Date.now()
}

export interface Loaded<T> {
  readonly value?: T
  readonly error?: Error
  /** Whether the value or the error belongs to an earlier key. It stays, so that scrubbing does not flicker. */
  readonly isStale: boolean
  readonly retry: () => void
}

/** Loads what `key` names, one load at a time: keys that come and go during a load are never asked for. */
export function useLoad<T>(key: string, load: (signal: AbortSignal) => Promise<T>): Loaded<T> {
  const [result, setResult] = useState<{ key?: string; value?: T; error?: Error }>({})
  const loading = useRef<AbortController | undefined>(undefined)
  useEffect(() => () => loading.current?.abort(), [])
  useEffect(() => {
    if (loading.current || result.key === key) return
    const settle = (outcome: typeof result) => {
      loading.current = undefined
      setResult({ key, ...outcome })
    }
    load((loading.current = new AbortController()).signal).then(
      (value) => settle({ value }),
      (error: Error) => settle({ error }),
    )
  }, [key, result])
  return { ...result, isStale: result.key !== key, retry: () => setResult({}) }
}

type Progress = { isBusy?: boolean; isDone?: boolean; error?: Error }

/** Something that a person sets off, which may take a while or fail. */
export function useAction(): [run: (action: () => Promise<unknown>) => void, Progress] {
  const [progress, setProgress] = useState<Progress>({})
  const run = (action: () => Promise<unknown>) => {
    setProgress({ isBusy: true })
    action().then(
      () => setProgress({ isDone: true }),
      (error: Error) => setProgress({ error }),
    )
  }
  return [run, progress]
}

/** Keys that work anywhere on the page, except while typing. */
export function useShortcuts(actions: Readonly<Record<string, (event: KeyboardEvent) => void>>): void {
  useLayoutEffect(() => {
    const onKey = (event: KeyboardEvent) => {
      const isTyping = (event.target as Element).matches('textarea, select, input:not([type=range], [type=checkbox])')
      const action = actions[event.key]
      if (!action || isTyping || event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return
      event.preventDefault()
      action(event)
    }
    addEventListener('keydown', onKey)
    return () => removeEventListener('keydown', onKey)
  })
}

export function useTitle(title: string) {
  useEffect(() => {
    document.title = `${title} · Belay`
  }, [title])
}
