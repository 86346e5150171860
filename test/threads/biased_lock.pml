/* A model of prov/worker/biased_lock.hpp for Spin. ThreadSanitizer cannot check that lock, since it does not
 * know what membarrier(2) does.
 *
 * Each thread's stores wait in a buffer of its own, and reach memory in order at any later time. No thread loads
 * a word that is in its own buffer. The mutex empties the buffer of its caller, and membarrier those of all threads.
 * With NO_MEMBARRIER it empties only the caller's, and Spin must then find two owners. */

#define THREADS 3
#define NOBODY THREADS
#define BIAS THREADS /* The other words of memory are the threads' is_inside flags. */

byte memory[THREADS + 1];
chan buffer[THREADS] = [2] of { byte, byte };
bool mutex;
byte owners;

inline store(word, value) { buffer[self] ! word, value }

/* Only a holder of the mutex stores the bias, and it empties its buffer before it loads that again. */
inline enter(has_entered) {
  has_entered = false;
  if
  :: memory[BIAS] == self ->
     store(self, 1);
     if
     :: memory[BIAS] == self -> has_entered = true
     :: else -> store(self, 0)
     fi
  :: else
  fi
}

inline membarrier() {
#ifdef NO_MEMBARRIER
  empty(buffer[self])
#else
  /* Each thread passes a fence at a moment of its own, after the caller's stores have arrived. */
  empty(buffer[self]);
  empty(buffer[0]);
  empty(buffer[1]);
  empty(buffer[2])
#endif
}

inline lock_mutex() {
  atomic { !mutex && empty(buffer[self]) -> mutex = true };
  biased = memory[BIAS];
  if
  :: biased != NOBODY ->
     store(BIAS, NOBODY);
     membarrier();
     memory[biased] == 0
  :: else
  fi;
  biased = NOBODY;
  /* Any thread may have reached the streak that earns the bias. */
  if
  :: store(BIAS, self)
  :: skip
  fi
}

inline unlock_mutex() { atomic { empty(buffer[self]) -> mutex = false } }

proctype thread(byte self) {
  bool by_bias;
  byte biased = NOBODY;
  do
  :: enter(by_bias);
     if
     :: !by_bias -> lock_mutex()
     :: else
     fi;
     owners++;
     assert(owners == 1);
     owners--;
     if
     :: by_bias -> store(self, 0)
     :: else -> unlock_mutex()
     fi
  od
}

proctype drain(byte self) {
  byte word, value;
  do
  :: atomic { buffer[self] ? word, value -> memory[word] = value; word = 0; value = 0 }
  od
}

init {
  byte i;
  atomic {
    memory[BIAS] = NOBODY;
    for (i : 0 .. THREADS - 1) {
      run thread(i);
      run drain(i)
    }
  }
}
