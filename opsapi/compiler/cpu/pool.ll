; Sharing a step of runtime.ll among threads.
;
; The caller announces the step, and each thread has a seat with some chunks of its
; tasks. Any thread may claim any chunk, so nobody ever waits for one to turn up. Passing
; a cache line between cores can take as long as a small kernel, so each line has one
; usual writer, and a thread looks at another's seat only if it has time to spare.

%Seat = type { i64, [120 x i8], i64, ptr, [112 x i8] }
;              claims           asleep lock
%Pool = type { i64, i64, i64, [104 x i8], i64, ptr, ptr, i64, [96 x i8], i64, [120 x i8], [$MOST_THREADS x %Seat] }
;              busy started owed          notice step slots time         done             seats
; A notice is number << 16 | threads << 4 | chunks-each. Claims are number << 16 | taken.
; Done counts the chunks that the pool's threads have ever run, and owed those they took.

@pool = global %Pool zeroinitializer, align 128

declare i64 @PyThread_start_new_thread(ptr, ptr)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @sched_yield()

; Run one step: alone if it is small or another caller has the pool, else shared.
define void @run_step(ptr %step.at, ptr %slots, i64 %time) nounwind {
entry:
  %step = load %Step, ptr %step.at
  %threads = extractvalue %Step %step, 3
  %each = extractvalue %Step %step, 4
  %large = icmp sgt i64 %threads, 1
  br i1 %large, label %ask, label %alone
ask:
  %busy = atomicrmw xchg ptr @pool, i64 1 acquire
  %free = icmp eq i64 %busy, 0
  br i1 %free, label %announce, label %alone
alone:
  %kernel = extractvalue %Step %step, 0
  %places = extractvalue %Step %step, 1
  %tasks = extractvalue %Step %step, 2
  call void %kernel(ptr %slots, ptr %places, i64 %time, i64 0, i64 %tasks)
  ret void
announce:
  %owed.at = getelementptr %Pool, ptr @pool, i64 0, i32 2
  %notice.at = getelementptr %Pool, ptr @pool, i64 0, i32 4
  %done.at = getelementptr %Pool, ptr @pool, i64 0, i32 9
  store ptr %step.at, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 5)
  store ptr %slots, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 6)
  store i64 %time, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 7)
  %last = load atomic i64, ptr %notice.at monotonic, align 8
  %full = or i64 %last, 65535
  %number = add i64 %full, 1
  %seats = shl i64 %threads, 4
  %shape = or i64 %seats, %each
  %notice = or i64 %number, %shape
  store atomic i64 %notice, ptr %notice.at seq_cst, align 8
  br label %wake
wake:
  %seat = phi i64 [1, %announce], [%seat.next, %wake]
  call void @wake(i64 %seat)
  %seat.next = add i64 %seat, 1
  %more = icmp slt i64 %seat.next, %threads
  br i1 %more, label %wake, label %work
work:
  %own = call i64 @drain(i64 %notice, i64 0, i1 false)
  %chunks = mul i64 %threads, %each
  %before = load i64, ptr %owed.at
  %all = add i64 %before, %chunks
  %others = sub i64 %all, %own
  br label %wait
wait:
  %owed = phi i64 [%others, %work], [%fewer, %help]
  %mark = sub i64 %owed, 1
  %finished = call i1 @passes(ptr %done.at, i64 %mark)
  br i1 %finished, label %leave, label %help
help:
  %taken = call i64 @drain(i64 %notice, i64 0, i1 true)
  %fewer = sub i64 %owed, %taken
  call i32 @sched_yield()
  br label %wait
leave:
  store i64 %owed, ptr %owed.at
  store atomic i64 0, ptr @pool release, align 8
  ret void
}

; Watch a counter for a moment, and tell whether it passed the mark.
define internal i1 @passes(ptr %counter, i64 %mark) nounwind {
entry:
  br label %look
look:
  %spins = phi i64 [0, %entry], [%spins.next, %look]
  %count = load atomic i64, ptr %counter acquire, align 8
  %short = icmp sle i64 %count, %mark
  %spins.next = add i64 %spins, 1
  %patient = icmp slt i64 %spins.next, $SPINS
  %again = and i1 %short, %patient
  br i1 %again, label %look, label %done
done:
  %passed = xor i1 %short, true
  ret i1 %passed
}

; Start a seat's thread, or wake it if it sleeps.
define internal void @wake(i64 %number) nounwind {
entry:
  %asleep.at = getelementptr %Pool, ptr @pool, i64 0, i32 11, i64 %number, i32 2
  %lock.at = getelementptr %Pool, ptr @pool, i64 0, i32 11, i64 %number, i32 3
  %started.at = getelementptr %Pool, ptr @pool, i64 0, i32 1
  %started = load i64, ptr %started.at
  %new = icmp sgt i64 %number, %started
  br i1 %new, label %start, label %look
start:
  store i64 %number, ptr %started.at
  %new.lock = call ptr @PyThread_allocate_lock()
  store ptr %new.lock, ptr %lock.at
  call i32 @PyThread_acquire_lock(ptr %new.lock, i32 1)
  %argument = inttoptr i64 %number to ptr
  call i64 @PyThread_start_new_thread(ptr @serve, ptr %argument)
  ret void
look:
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %sleeps = icmp ne i64 %asleep, 0
  br i1 %sleeps, label %nudge, label %done
nudge:
  %flag = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %still = icmp ne i64 %flag, 0
  br i1 %still, label %release, label %done
release:
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  ret void
done:
  ret void
}

; Run the chunks of one's own seat, and count them. Go on to the other seats if told to,
; or if the step is long enough to have several chunks for each.
define internal i64 @drain(i64 %notice, i64 %own, i1 %impatient) nounwind {
entry:
  %number = and i64 %notice, -65536
  %each = and i64 %notice, 15
  %shifted = lshr i64 %notice, 4
  %threads = and i64 %shifted, 4095
  %end.of.claims = add i64 %number, %each
  %long = icmp sgt i64 %each, 1
  %roams = or i1 %long, %impatient
  %visits = select i1 %roams, i64 %threads, i64 1
  br label %visit
visit:
  %k = phi i64 [0, %entry], [%k.next, %move]
  %earlier = phi i64 [0, %entry], [%count, %move]
  %ahead = add i64 %own, %k
  %seat = urem i64 %ahead, %threads
  %claims.at = getelementptr %Pool, ptr @pool, i64 0, i32 11, i64 %seat
  br label %look
look:
  %count = phi i64 [%earlier, %visit], [%count, %claim], [%count.next, %run]
  %claims = load atomic i64, ptr %claims.at monotonic, align 8
  %any = icmp slt i64 %claims, %end.of.claims
  br i1 %any, label %claim, label %move
claim:
  %first = call i64 @llvm.smax.i64(i64 %claims, i64 %number)
  %following = add i64 %first, 1
  %swap = cmpxchg ptr %claims.at, i64 %claims, i64 %following acquire monotonic
  %claimed = extractvalue { i64, i1 } %swap, 1
  br i1 %claimed, label %run, label %look
run:
  ; The step cannot change now, since it is not done until this chunk is.
  %step.at = load ptr, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 5)
  %slots = load ptr, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 6)
  %time = load i64, ptr getelementptr (%Pool, ptr @pool, i64 0, i32 7)
  %step = load %Step, ptr %step.at
  %kernel = extractvalue %Step %step, 0
  %places = extractvalue %Step %step, 1
  %tasks = extractvalue %Step %step, 2
  %chunks = mul i64 %threads, %each
  %share = mul i64 %seat, %each
  %within = sub i64 %first, %number
  %chunk = add i64 %share, %within
  %low = mul i64 %chunk, %tasks
  %high = add i64 %low, %tasks
  %begin = udiv i64 %low, %chunks
  %end = udiv i64 %high, %chunks
  call void %kernel(ptr %slots, ptr %places, i64 %time, i64 %begin, i64 %end)
  %count.next = add i64 %count, 1
  br label %look
move:
  %k.next = add i64 %k, 1
  %more = icmp slt i64 %k.next, %visits
  br i1 %more, label %visit, label %done
done:
  ret i64 %count
}

; A pool thread: it watches for notices for a while, yielding its core, and then sleeps.
define internal void @serve(ptr %argument) nounwind {
entry:
  %seat = ptrtoint ptr %argument to i64
  %notice.at = getelementptr %Pool, ptr @pool, i64 0, i32 4
  %asleep.at = getelementptr %Pool, ptr @pool, i64 0, i32 11, i64 %seat, i32 2
  %lock.at = getelementptr %Pool, ptr @pool, i64 0, i32 11, i64 %seat, i32 3
  %lock = load ptr, ptr %lock.at
  br label %poll
poll:
  %seen = phi i64 [0, %entry], [%notice, %work], [%ignored, %idle], [%ignored, %cancel], [%ignored, %sleep]
  %polls = phi i64 [0, %entry], [0, %work], [%polls.next, %idle], [0, %cancel], [0, %sleep]
  %news = call i1 @passes(ptr %notice.at, i64 %seen)
  br i1 %news, label %read, label %idle
read:
  %notice = load atomic i64, ptr %notice.at acquire, align 8
  %shifted = lshr i64 %notice, 4
  %threads = and i64 %shifted, 4095
  %wanted = icmp slt i64 %seat, %threads
  br i1 %wanted, label %work, label %idle
work:
  %count = call i64 @drain(i64 %notice, i64 %seat, i1 false)
  atomicrmw add ptr getelementptr (%Pool, ptr @pool, i64 0, i32 9), i64 %count release
  br label %poll
idle:
  %ignored = phi i64 [%seen, %poll], [%notice, %read]
  call i32 @sched_yield()
  %polls.next = add i64 %polls, 1
  %patient = icmp slt i64 %polls.next, $POLLS
  br i1 %patient, label %poll, label %doze
doze:
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %latest = load atomic i64, ptr %notice.at seq_cst, align 8
  %missed = icmp ne i64 %latest, %ignored
  br i1 %missed, label %cancel, label %sleep
cancel:
  ; If the caller has already seen the flag, its release of the lock must be taken.
  %flag = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %unseen = icmp ne i64 %flag, 0
  br i1 %unseen, label %poll, label %sleep
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %poll
}

; A child process has none of the pool's threads, and starts afresh.
define void @forget_pool() nounwind {
  %end = getelementptr %Pool, ptr null, i64 1
  %bytes = ptrtoint ptr %end to i64
  call void @llvm.memset.p0.i64(ptr @pool, i8 0, i64 %bytes, i1 false)
  ret void
}
